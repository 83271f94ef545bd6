"""The decorators by which users' own parts enter the tables that hold the built-in ones."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

from mirrorlab.caption import losses as caption_losses
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.errors import unknown
from mirrorlab.shared_encoders import damsm
from mirrorlab.shared_encoders.timam import AdversarialMatching
from mirrorlab.t2i.attention import REFINERS
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.t2i.losses.base import D_LOSSES, G_LOSSES, Loss
from mirrorlab.t2i.models import GanTable
from mirrorlab.training.registry import check_part_name, is_built_in

Part = TypeVar("Part", bound=Callable[..., Any])
Network = Literal["generator", "discriminator", "captioner", "encoders"]
LOSSES: dict[str, dict[str, Any]] = {
    "generator": G_LOSSES,
    "discriminator": D_LOSSES,
    "captioner": caption_losses.TERMS,
    "encoders": damsm.TERMS,
}
"""By the network that they train, which is also the name of its phase."""
LOSSES["encoders"]["timam"] = AdversarialMatching


def register_generator(name: str) -> Callable[[Any], Any]:
    """Decorates a subclass of `Generator`, which recipes can then name in t2i.generator.kind."""
    return GENERATORS.register(name)


def register_discriminator(name: str) -> Callable[[Any], Any]:
    """Decorates a subclass of `Discriminator`, which recipes can then name in t2i.discriminator.kind."""
    return DISCRIMINATORS.register(name)


def register_captioner(name: str) -> Callable[[Any], Any]:
    """Decorates a subclass of `RecurrentCaptioner`, which recipes can then name in caption.model."""
    return CAPTIONERS.register(name)


def register_refiner(name: str) -> Callable[[Any], Any]:
    """Decorates a module class, which recipes can then name in t2i.generator.refiner."""
    return REFINERS.register(name)


def register_loss(name: str, trains: Network = "generator") -> Callable[[Part], Part]:
    """Decorates a function of the step, or a module class, which recipes can then weigh among that network's losses.

    It `trains` the "generator", the "discriminator", the "captioner" or the "encoders".
    """
    if trains not in LOSSES:
        raise unknown("network", trains, LOSSES)
    check_part_name(name, _as_written(LOSSES[trains].get(name)) if isinstance(name, str) else None)

    def add(part: Part) -> Part:
        of_gan = trains in ("generator", "discriminator")
        LOSSES[trains][name] = Loss(part, from_text=trains == "generator") if of_gan else part
        return part

    return add


def _as_written(entry: Any) -> Any:
    return entry.function if isinstance(entry, Loss) else entry


def own_losses(network: str, weights: dict[str, float]) -> Iterator[tuple[str, Callable[..., Any]]]:
    """The losses among these `weights` that are the user's or have weights of their own, each with its name."""
    for name, entry in sorted(LOSSES[network].items()):
        if weights.get(name) and (isinstance(entry, type) or not is_built_in(_as_written(entry))):
            yield name, _as_written(entry)


def only_built_in(settings: GanTable) -> bool:
    generator = settings.generator
    discriminator = settings.discriminator
    parts = GENERATORS[generator.kind], REFINERS[generator.refiner], DISCRIMINATORS[discriminator.kind]
    losses = *own_losses("generator", generator.losses), *own_losses("discriminator", discriminator.losses)
    return all(map(is_built_in, parts)) and not losses
