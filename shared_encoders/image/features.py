"""What a backbone gives for a batch of images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class ImageFeatures:
    maps: Sequence[Tensor]  # each [B, C, H, W], fine to coarse; empty when the features come from the cache
    regions: Tensor  # [B, R, C]; without `boxes`, a square grid, row by row
    pooled: Tensor  # [B, C]
    mask: Tensor | None = None  # [B, R]; False at padding, which never comes first
    boxes: Tensor | None = None  # [B, R, 4]; left, top, right and bottom, as shares of the image's sides
    kinds: Tensor | None = None  # [B, R]; positions in a detector's `kinds`
    scores: Tensor | None = None  # [B, R]; its confidence, highest first
    images: Tensor | None = None  # [B, 3, H, W], as the backbone got them; never cached
    style: Tensor | None = None  # [B]; in which of its styles a captioner is asked to write
    cells: Tensor | None = None  # [B, side side, C]; a detector's own map, where `trunk.cells` asks for it
    nodes: Tensor | None = None  # [B, M, ·]; the graph that a captioner is asked to describe

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def each(self, change: Callable[[Tensor], Tensor]) -> "ImageFeatures":
        changed = {name: change(tensor) for name, tensor in self.tensors().items()}
        return ImageFeatures([change(level) for level in self.maps], **changed)

    def detach(self) -> "ImageFeatures":
        return self.each(Tensor.detach)

    def __getitem__(self, rows: Any) -> "ImageFeatures":
        return self.each(lambda tensor: tensor[rows])

    def rounded(self) -> "ImageFeatures":
        """As the half-precision cache returns them."""
        plain = replace(self, maps=[], images=None).each(lambda t: t.half().float() if t.is_floating_point() else t)
        return replace(plain, images=self.images)


def standardise(features: Tensor) -> Tensor:
    return F.layer_norm(features, features.shape[-1:])
