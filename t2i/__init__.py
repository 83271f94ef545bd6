"""Generators, discriminators and their losses. `train.py` shows one step of training."""

import importlib
import pkgutil


def import_parts() -> None:
    """A generator, discriminator or loss registers itself when its file is imported, so no list names them."""
    for folder in ("generators", "discriminators", "losses", "conditional", "invertible", "papers"):
        package = importlib.import_module(f"{__name__}.{folder}")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")


import_parts()
