"""Augmentation that never contradicts the caption: no colour changes, and no mirroring where a side is named."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.batches import SIDES, Text


def flip(pictures: Tensor, text: Text) -> Tensor:
    chosen = torch.tensor([SIDES.isdisjoint(words) for words in text.words]) & (torch.rand(len(pictures)) < 0.5)
    chosen = chosen.to(pictures.device) & text.whole  # a side may be named in what was cut off
    return torch.where(chosen[:, None, None, None], pictures.flip(-1), pictures)


def crop(pictures: Tensor, size: int) -> Tensor:
    """A random square of each picture. Differentiable."""
    if pictures.shape[-1] == size:
        return pictures
    corners = torch.randint(pictures.shape[-1] - size + 1, (len(pictures), 2)).tolist()
    cuts = [p[:, y : y + size, x : x + size] for p, (y, x) in zip(pictures.unbind(), corners, strict=True)]
    return torch.stack(cuts).contiguous(memory_format=torch.channels_last)


def shift(pictures: Tensor, share: float) -> Tensor:
    size = pictures.shape[-1]
    margin = round(share * size)
    return crop(F.pad(pictures, [margin] * 4), size) if margin else pictures
