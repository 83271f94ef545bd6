"""Leaving padding out of the work that treats each token alone."""

import torch
from torch import Tensor

ROUND = 64  # few distinct sizes let the matrix library reuse its plans


class Packing:
    """The positions of an [N, T] batch that are computed: at least those of `needed`, and without it all."""

    def __init__(self, shape: torch.Size, needed: Tensor | None = None) -> None:
        self.shape = shape
        self.index = None
        if needed is not None:
            count = -(-int(needed.sum()) // ROUND) * ROUND
            self.index = (~needed).flatten().argsort(stable=True)[:count]

    def pack(self, padded: Tensor) -> Tensor:
        """[N, T, ...] to [n, ...]."""
        flat = padded.flatten(0, 1)
        return flat if self.index is None else flat.index_select(0, self.index)

    def unpack(self, packed: Tensor) -> Tensor:
        """[n, ...] to [N, T, ...], with zeros elsewhere."""
        if self.index is not None:
            packed = packed.new_zeros(self.shape.numel(), *packed.shape[1:]).index_copy_(0, self.index, packed)
        return packed.unflatten(0, self.shape)
