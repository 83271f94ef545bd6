"""One file or folder for each paper, with its generator, discriminator, losses and options."""

from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from mirrorlab.t2i import losses
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.t2i.losses.base import G_LOSSES, own_loss
from mirrorlab.t2i.settings import DiscriminatorOptions, GanSettings, GeneratorOptions
from mirrorlab.training.options import all_options


def import_parts() -> None:
    """A generator, discriminator or loss registers itself when its file is imported, so no list names them."""
    for module in (*walk_packages(losses.__path__, f"{losses.__name__}."), *walk_packages(__path__, f"{__name__}.")):
        import_module(module.name)
    for name in (name for generator in GENERATORS.values() for name in generator.own_losses):
        G_LOSSES[name] = own_loss(name)


import_parts()
_OfGenerators: Any = all_options(GENERATORS.values())
_OfDiscriminators: Any = all_options(DISCRIMINATORS.values())


class GeneratorSettings(_OfGenerators, GeneratorOptions):
    """The table `t2i.generator`."""


class DiscriminatorSettings(_OfDiscriminators, DiscriminatorOptions):
    """The table `t2i.discriminator`."""


class GanTable(GanSettings):
    """The table `t2i`."""

    generator: GeneratorSettings = GeneratorSettings()
    discriminator: DiscriminatorSettings = DiscriminatorSettings()
