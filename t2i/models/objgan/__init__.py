"""Obj-GAN (Li et al. 2019): a box generator, and the mask and image generators."""
