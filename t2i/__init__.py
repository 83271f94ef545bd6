"""Generators, discriminators and their losses. `train.py` shows one step of training."""
