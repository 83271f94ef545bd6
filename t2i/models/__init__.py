"""One file or folder for each paper, with its generator, discriminator, losses and options."""
