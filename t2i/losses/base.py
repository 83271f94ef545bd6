"""The losses of both networks by name. A loss is a function of the step, under `@d_loss` or `@g_loss`."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mirrorlab.t2i.base.generator import Generator, cannot_have, generator_class
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep

LossFunction = Callable[[GanStep], Tensor]
Check = Callable[[GanSettings, int], None]
"""Of the settings and the image size. Raises an `InputError` if the loss cannot work with them."""


@dataclass(frozen=True)
class Loss:
    function: LossFunction
    check: Check | None = None
    _: KW_ONLY
    only_for: type[Generator] = Generator  # the generators that can have it
    reads_words: bool = False  # it needs a vector for each word
    trained_by: str | None = None  # the discriminator's loss that trains what this loss of the generator follows
    from_text: bool = False  # it compares images with their captions, and so is of a latent generator's samples

    def __call__(self, step: GanStep) -> Tensor:
        return self.function(step.from_text if self.from_text else step)


D_LOSSES: dict[str, Loss] = {}
G_LOSSES: dict[str, Loss] = {}


def _register(
    table: dict[str, Loss], name: str, check: Check | None = None, **declared: Any
) -> Callable[[LossFunction], LossFunction]:
    """A decorator, which takes the fields of `Loss`."""

    def add(function: LossFunction) -> LossFunction:
        table[name] = Loss(function, check, **declared)
        return function

    return add


d_loss = partial(_register, D_LOSSES)
g_loss = partial(_register, G_LOSSES)


def total(losses: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(losses)).sum()


def own_loss(name: str) -> Loss:
    """One that the generators which list it in `own_losses` compute in their forward pass."""

    def check(settings: GanSettings, size: int) -> None:
        if name not in generator_class(settings.generator).own_losses:
            raise cannot_have(settings, name)

    return Loss(lambda step: step.generated.losses[name], check)
