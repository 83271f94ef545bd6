"""`mirrorgan-latent`: the code of an image, the prior that generates one from a caption, and the decoder."""
