"""The pieces of `mirrorgan-latent`: the code of an image, and the prior that draws one from a caption."""
