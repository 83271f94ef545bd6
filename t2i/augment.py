"""Augmentation that never contradicts the caption: no colour changes, and no mirroring where a side is named."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.batches import SIDES, Text, to_device
from mirrorlab.training.devices import laid_out
from mirrorlab.training.distributed import drawn


def rows_to_flip(text: Text) -> Tensor:
    """[B]: a random half of the captions that name no side."""
    sideless = torch.tensor([SIDES.isdisjoint(words) for words in text.words])
    chosen = sideless & (drawn(torch.rand, len(sideless)) < 0.5)
    return to_device(chosen, text.whole.device) & text.whole  # a side may be named in what was cut off


def mirror(images: Tensor, rows: Tensor) -> Tensor:
    return torch.where(rows[:, None, None, None], images.flip(-1), images)


def flip(images: Tensor, text: Text) -> Tensor:
    return mirror(images, rows_to_flip(text))


def crop(images: Tensor, size: int, offsets: Tensor | None = None) -> Tensor:
    """A square of each image, at random or at `offsets` [B, 2, 1] from 0 to 1. Differentiable."""
    count, colours, side, _ = images.shape
    device = images.device
    if side == size:
        return images
    if offsets is None:
        corners = drawn(lambda rows: torch.randint(side - size + 1, (rows, 2, 1), device=device), count)
    else:
        corners = (offsets * (side - size + 1)).long()
    down, across = (corners + torch.arange(size, device=device)).unbind(dim=1)
    places = (side * down[:, :, None] + across[:, None, :]).view(count, -1, 1).expand(-1, -1, colours)
    pixels = images.movedim(1, -1).flatten(1, 2).gather(1, places)
    return laid_out(pixels.unflatten(1, (size, size)).movedim(-1, 1))


def shift(images: Tensor, share: float, offsets: Tensor | None = None) -> Tensor:
    size = images.shape[-1]
    margin = round(share * size)
    return crop(F.pad(images, [margin] * 4), size, offsets) if margin else images
