"""A lab for text-to-image GANs and image captioning on one shared text encoder."""
