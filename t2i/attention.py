"""How a stage brings the text into the hidden image of the stage before.

A refiner maps hidden features [B, C, H, W], the text and the condition [B, K] to features of its `width`,
and to each word's attention [B, T, H, W], or None if it reads no words.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.training.registry import Registry


@dataclass(frozen=True)
class Slot:
    """Where a refiner goes: the channels and side of the hidden image, and the widths of words and condition."""

    hidden: int
    side: int
    text: int
    condition: int
    tiled_mask: bool = False


class Refiner(nn.Module):
    """A user's refiner needs only the `width`, and may be any module."""

    width: int
    reads_words = True
    reads_tiled_mask = False

    def __init__(self, slot: Slot) -> None:
        super().__init__()
        self.slot = slot


REFINERS: Registry[type[Refiner]] = Registry("t2i.generator.refiner", nn.Module)


def refine(refiner: Refiner, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor | None]:
    """Calls the refiner, and holds it to its `width`."""
    refined, attention = refiner(hidden, text, condition)
    expected = [len(hidden), refiner.width, *hidden.shape[2:]]
    if [*refined.shape] != expected:
        name = type(refiner).__name__
        raise InputError(f"{name} gave features of shape {[*refined.shape]}; its width promises {expected}.")
    return refined, attention
