"""Augmentation that never contradicts the caption: no colour changes, and no mirroring where a side is named."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.batches import SIDES, Text
from mirrorlab.training.devices import laid_out
from mirrorlab.training.distributed import drawn


def flip(pictures: Tensor, text: Text) -> Tensor:
    chosen = torch.tensor([SIDES.isdisjoint(words) for words in text.words]) & (drawn(torch.rand, len(pictures)) < 0.5)
    chosen = chosen.to(pictures.device) & text.whole  # a side may be named in what was cut off
    return torch.where(chosen[:, None, None, None], pictures.flip(-1), pictures)


def crop(pictures: Tensor, size: int) -> Tensor:
    """A random square of each picture. Differentiable."""
    (count, colours, side, _), device = pictures.shape, pictures.device
    if side == size:
        return pictures
    corners = drawn(lambda rows: torch.randint(side - size + 1, (rows, 2, 1), device=device), count)
    down, across = (corners + torch.arange(size, device=device)).unbind(dim=1)
    places = (side * down[:, :, None] + across[:, None, :]).view(count, -1, 1).expand(-1, -1, colours)
    pixels = pictures.movedim(1, -1).flatten(1, 2).gather(1, places)
    return laid_out(pixels.unflatten(1, (size, size)).movedim(-1, 1))


def shift(pictures: Tensor, share: float) -> Tensor:
    size = pictures.shape[-1]
    margin = round(share * size)
    return crop(F.pad(pictures, [margin] * 4), size) if margin else pictures
