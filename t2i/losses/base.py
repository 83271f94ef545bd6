"""The losses of both networks by name. A loss is a function of the step, under `@d_loss` or `@g_loss`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from mirrorlab.t2i.base.generator import cannot_have, generator_class
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep

LossFunction = Callable[[GanStep], Tensor]
Check = Callable[[GanSettings, int], None]
"""Of the settings and the image size. Raises an `InputError` if the loss cannot work with them."""


@dataclass(frozen=True)
class Loss:
    function: LossFunction
    check: Check | None = None
    reads_words: bool = False  # it needs a vector for each word
    trained_by: str | None = None  # the discriminator's loss that trains what this loss of the generator follows
    from_text: bool = False  # it compares images with their captions, and so is of a latent generator's samples

    def __call__(self, step: GanStep) -> Tensor:
        return self.function(step.from_text if self.from_text else step)


D_LOSSES: dict[str, Loss] = {}
G_LOSSES: dict[str, Loss] = {}


def d_loss(name: str, check: Check | None = None, reads_words: bool = False) -> Callable[[LossFunction], LossFunction]:
    def add(function: LossFunction) -> LossFunction:
        D_LOSSES[name] = Loss(function, check, reads_words)
        return function

    return add


def g_loss(
    name: str,
    check: Check | None = None,
    reads_words: bool = False,
    trained_by: str | None = None,
    from_text: bool = False,
) -> Callable[[LossFunction], LossFunction]:
    def add(function: LossFunction) -> LossFunction:
        G_LOSSES[name] = Loss(function, check, reads_words, trained_by, from_text)
        return function

    return add


def register_own_loss(name: str) -> None:
    """A loss that the generators which list it in `own_losses` compute in their forward pass."""

    def check(settings: GanSettings, size: int) -> None:
        if name not in generator_class(settings.generator).own_losses:
            raise cannot_have(settings, name)

    G_LOSSES[name] = Loss(lambda step: step.generated.losses[name], check)


def total(losses: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(losses)).sum()
