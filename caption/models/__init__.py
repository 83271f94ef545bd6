"""One file for each paper. Every module here is imported, and registers its captioners in `CAPTIONERS`."""

from importlib import import_module
from pkgutil import iter_modules

from mirrorlab.caption.registry import CAPTIONERS

__all__ = ["CAPTIONERS"]


def import_models() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


import_models()
