"""A residual generator in which a layout scales and shifts the normalised features, pixel by pixel."""

from collections.abc import Callable, Mapping
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.t2i.layers import conv3x3, scale_and_shift
from mirrorlab.t2i.ops.convolutions import UpConvolution

Modulation = Callable[[int], nn.Module]
"""For C channels: the module that turns a layout's map [B, ·, H, H] into scales and shifts [B, 2C, H, H]."""


class SpatialBlock(nn.Module):
    """It doubles the side."""

    def __init__(self, inputs: int, outputs: int, modulation: Modulation) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList([UpConvolution(inputs, outputs), conv3x3(outputs, outputs)])
        self.norms = nn.ModuleList(nn.BatchNorm2d(outputs, affine=False) for _ in range(2))
        self.modulations = nn.ModuleList(modulation(outputs) for _ in range(2))
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, features: Tensor, plan: object) -> Tensor:
        hidden = features
        for convolution, norm, modulation in zip(self.convolutions, self.norms, self.modulations, strict=True):
            hidden = scale_and_shift(norm(convolution(hidden)), *modulation(plan).chunk(2, dim=1)).relu()
        return hidden + F.interpolate(self.shortcut(features), scale_factor=2)


class SpatialNetwork(nn.Module):
    """From a map of 4 x 4 to `outputs` channels. `widths` are its channels at each side."""

    def __init__(self, widths: list[int], modulation: Modulation, outputs: int = 3) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(SpatialBlock(*pair, modulation) for pair in pairwise(widths))
        self.sides = [8 << number for number in range(len(self.blocks))]
        self.output = conv3x3(widths[-1], outputs)

    def forward(self, hidden: Tensor, plans: Mapping[int, object]) -> Tensor:
        """`plans` holds what the modulations read at each of its `sides`."""
        for block, side in zip(self.blocks, self.sides, strict=True):
            hidden = block(hidden, plans[side])
        return self.output(hidden)
