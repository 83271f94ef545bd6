"""The first layer of a frozen ResNet, with a cheaper gradient for its image."""

from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn


class _Stem(torch.autograd.Function):
    """A CPU is slow to write three channels. So the gradient is a convolution into the twelve of each 2x2 block."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(kernel)
        return F.conv2d(images, kernel, bias, stride=2, padding=3)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        taps = F.pad(ctx.saved_tensors[0], (1, 0, 1, 0))
        by_block = rearrange(taps, "o c (h y) (w x) -> (c y x) o h w", y=2, x=2).flip(2, 3)
        blocks = F.conv2d(gradient, by_block.to(gradient.dtype), padding=2)[..., 1:, 1:]
        return F.pixel_shuffle(blocks, 2), None, None


class Stem(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        even = not (images.shape[2] % 2 or images.shape[3] % 2)
        if images.is_cpu and images.requires_grad and even and not self.weight.requires_grad:
            return _Stem.apply(images, self.weight, self.bias)
        return super().forward(images)


def speed_up_stem(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.in_channels == 3 and layer.padding_mode == "zeros":
            form = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
            if form == ((7, 7), (2, 2), (3, 3), (1, 1), 1):
                layer.__class__ = Stem
