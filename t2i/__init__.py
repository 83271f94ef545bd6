"""Generators, discriminators and their losses. `train.py` shows one step of training."""

import importlib
import pkgutil


def import_parts() -> None:
    """A generator, discriminator or loss registers itself when its file is imported, so no list names them."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)


import_parts()
