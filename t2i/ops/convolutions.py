"""Convolutions that equal torch's, and cost less."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.pooling import block_means
from mirrorlab.training.kernels.winograd import Winograd, computed_in

CACHE = 1 << 18  # numbers in one piece of patches
# Fewer channels, or fewer numbers in the features, gain nothing from products.
WIDE = 64
MANY = 1 << 19
LARGE = 1 << 20  # numbers in a kernel


def prefers_products(features: Tensor) -> bool:
    """With AVX2 in fp32, oneDNN finds a kernel's gradient at a third to a half of the speed of a matrix product."""
    plain = features.is_cpu and bool(torch.backends.mkldnn.enabled) and not torch.is_autocast_enabled("cpu")
    return plain and torch.backends.cpu.get_cpu_capability() == "AVX2"


def _patches(features: Tensor, side: int, stride: int) -> Tensor:
    """[B, C, H, W] as a view [B, H', W', side, side, C] of what each output pixel sees, with a padding of 1."""
    padded = F.pad(features.movedim(1, -1), (0, 0, 1, 1, 1, 1))
    return padded.unfold(1, side, stride).unfold(2, side, stride).movedim(3, -1)


def _gathered_patches(features: Tensor, side: int, stride: int) -> Tensor:
    """The same as a copy [B, H', W', side * side * C]. Gathering has a far quicker gradient than unfolding."""
    padded = F.pad(features.movedim(1, -1), (0, 0, 1, 1, 1, 1))
    pixels = padded.flatten(1, 2)
    seen = torch.arange(pixels.shape[1]).view(padded.shape[1:3]).unfold(0, side, stride).unfold(1, side, stride)
    return pixels.index_select(1, seen.flatten()).view(len(features), *seen.shape[:2], -1)


def _pieces(maps: Tensor, pixels: int) -> Iterator[Tensor]:
    """[B, H, W, ...] as matrices of about so many pixels: several images, or some rows of one."""
    height, width = maps.shape[1:3]
    for images in maps.split(max(pixels // (height * width), 1)):
        for rows in images.split(max(pixels // width, 1), dim=1):
            yield rows.flatten(3).flatten(0, 2)


def _kernel_gradient(inputs: Tensor, outputs: Tensor, side: int, stride: int) -> Tensor:
    depth = side * side * inputs.shape[1]
    pixels = max(CACHE // depth, 512)
    total = inputs.new_zeros(outputs.shape[1], depth)
    seen = _pieces(_patches(inputs, side, stride), pixels)
    gradients = _pieces(outputs.movedim(1, -1), pixels)
    for patches, gradient in zip(seen, gradients, strict=True):
        total.addmm_(gradient.T, patches)
    return total.unflatten(1, (side, side, -1)).movedim(-1, 1)


def _by_winograd(winograd: Winograd, maps: Tensor, kernel: Tensor, transposed: bool) -> Tensor:
    transformed = winograd.transformed(kernel, transposed)
    return winograd.convolve_transposed(maps, transformed) if transposed else winograd.convolve(maps, transformed)


@dataclass(frozen=True)
class _Method:
    """A convolution and its two gradients: by Winograd's method, or else with the kernel's by matrix products."""

    stride: int
    up: bool
    winograd: Winograd | None

    def forward(self, features: Tensor, kernel: Tensor) -> Tensor:
        if self.winograd:
            return _by_winograd(self.winograd, features, kernel, transposed=self.up)
        return torch.convolution(features, kernel, None, *self._layout)

    def to_features(self, gradient: Tensor, features: Tensor, kernel: Tensor) -> Tensor:
        if self.winograd and not torch.is_grad_enabled():  # a gradient penalty differentiates this again
            return _by_winograd(self.winograd, gradient, kernel, transposed=not self.up)
        kernel, wanted = kernel.to(gradient.dtype), [True, False, False]
        return torch.ops.aten.convolution_backward(gradient, features, kernel, None, *self._layout, wanted)[0]

    def to_kernel(self, gradient: Tensor, features: Tensor, side: int) -> Tensor:
        inputs, outputs = (gradient, features) if self.up else (features, gradient)
        if self.winograd and not torch.is_grad_enabled():
            return self.winograd.kernel_gradient(inputs, outputs)
        return _kernel_gradient(inputs, outputs, side, self.stride)

    @property
    def _layout(self) -> tuple[list[int], list[int], list[int], bool, list[int], int]:
        return [self.stride] * 2, [1, 1], [1, 1], self.up, [0, 0], 1


class _ToKernel(torch.autograd.Function):
    """Receives the output's gradient. As a node of its own, it is skipped when only another network learns."""

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, features: Tensor, shape: torch.Size, method: _Method) -> Tensor:
        ctx.save_for_backward(features)
        ctx.side = kernel.shape[-1]
        ctx.method = method
        return kernel.new_zeros(()).expand(shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.method.to_kernel(gradient, *ctx.saved_tensors, ctx.side), None, None, None


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, kernel: Tensor, to_kernel: Tensor, method: _Method) -> Tensor:
        ctx.save_for_backward(features, kernel)
        ctx.method = method
        return method.forward(features, kernel)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_features = ctx.method.to_features(gradient, *ctx.saved_tensors) if ctx.needs_input_grad[0] else None
        return to_features, None, gradient, None


def convolve(features: Tensor, kernel: Tensor, bias: Tensor | None, stride: int, up: bool = False) -> Tensor:
    """With a padding of 1; `up` transposes it."""
    if torch.is_grad_enabled() and kernel.requires_grad and features.is_cpu:
        side = kernel.shape[-1]
        sides = [(n - 1) * stride + side - 2 if up else (n + 2 - side) // stride + 1 for n in features.shape[2:]]
        shape = torch.Size([len(features), kernel.shape[int(up)], *sides])
        winograd = Winograd(*((shape, features.shape) if up else (features.shape, shape)), side, stride, 1)
        serves = winograd.serves(features)
        if serves or (prefers_products(features) and min(kernel.shape[:2]) >= WIDE and features.numel() >= MANY):
            method = _Method(stride, up, winograd if serves else None)
            features = features.to(computed_in(features))
            to_kernel = _ToKernel.apply(kernel, features.detach(), shape, method)
            result: Tensor = _Convolution.apply(features, kernel, to_kernel, method)
            return result if bias is None else result + bias[:, None, None].to(result.dtype)
    return (F.conv_transpose2d if up else F.conv2d)(features, kernel, bias, stride, 1)


class Convolution(nn.Conv2d):
    """With a padding of 1. In bf16 or with AVX2, a large kernel that makes a 4x4 map is faster as one product."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1, bias: bool = False) -> None:
        super().__init__(inputs, outputs, side, stride, 1, bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        kernel = self.weight
        side = self.kernel_size[0]
        stride = self.stride[0]
        pays = features.is_cpu and (torch.is_autocast_enabled("cpu") or prefers_products(features))
        if not pays or features.shape[-1] > 4 * stride or kernel.numel() < LARGE:
            return convolve(features, kernel, self.bias, stride)
        patches = _gathered_patches(features, side, stride)
        return F.linear(patches, kernel.movedim(1, -1).flatten(1), self.bias).movedim(-1, 1)


class UpConvolution(nn.Module):
    """Nearest-neighbour doubling and a 3x3 convolution, as one 4x4 transposed convolution with 2.25x fewer products.

    Doubled pixels meet neighbouring taps together, so each tap of the larger kernel is the sum of a 2x2 block.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        plain = nn.Conv2d(inputs, outputs, 3, bias=bias)
        self.weight = nn.Parameter(self.from_plain(plain.weight.detach()))
        self.bias = plain.bias

    @staticmethod
    def from_plain(weight: Tensor) -> Tensor:
        """A plain convolution's weight [O, I, 3, 3], turned as a transposed one reads it."""
        return weight.flip(2, 3).transpose(0, 1).contiguous()

    def forward(self, features: Tensor) -> Tensor:
        kernel = 4 * block_means(self.weight)
        return convolve(features, kernel, self.bias, stride=2, up=True)
