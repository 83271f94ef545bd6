"""One file for each paper. Every module here is imported, and registers its captioners in `CAPTIONERS`."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from mirrorlab.caption.captioner import CAPTIONERS
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.training.options import all_options

__all__ = ["CAPTIONERS", "CaptionSettings"]


def import_models() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


import_models()
_OfCaptioners: Any = all_options(CAPTIONERS.values())


class CaptionSettings(_OfCaptioners, CaptionOptions):
    """The table `caption`."""
