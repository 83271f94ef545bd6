"""Turning the official checkpoints of DAMSM, StackGAN++, AttnGAN, DM-GAN, MirrorGAN and DF-GAN into a run."""
