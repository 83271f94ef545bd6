"""One step of GAN training, for every recipe. The loop that repeats it is `training/loop.py`."""

from mirrorlab.t2i.losses.base import D_LOSSES, G_LOSSES
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.job import Phase, Updates, weighted


def train_step(step: GanStep, updates: Updates) -> None:
    """An update sums that network's weighted losses, backpropagates, and takes a step of its optimiser."""
    with updates.autocast():
        step.generate()  # G(z, text), once for both updates
    updates.update("discriminator")  # on the real images and the detached generated ones
    updates.update("generator")  # through the updated discriminator, DAMSM and STREAM


def phases(settings: GanSettings, generator: str, discriminator: str) -> list[Phase]:
    """What the two updates minimise, for the components of these names."""
    d = settings.discriminator
    g = settings.generator
    d_losses = weighted("t2i.discriminator.losses", d.losses, D_LOSSES)
    g_losses = weighted("t2i.generator.losses", g.losses, G_LOSSES)
    return [
        Phase("discriminator", [discriminator], d_losses, d.optimiser, lazy=d.lazy),
        Phase("generator", [generator], g_losses, g.optimiser, every=g.every, lazy=g.lazy),
    ]
