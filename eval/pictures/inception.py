"""Inception-v3 arranged for inference. It reads the weights of torch-fidelity, pytorch-fid and torchvision.

The function is theirs, with less work: normalisation is folded into the convolutions, maps are stored channels
last, and an average pool runs after its 1×1 convolution, on a tenth of the channels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mirrorlab.eval.pictures.pixels import to_tensor
from mirrorlab.eval.pictures.weights import State

Layer = Callable[[Tensor], Tensor]
NORM_EPSILON = 1e-3


def _chain(*layers: Layer) -> Layer:
    def run(maps: Tensor) -> Tensor:
        for layer in layers:
            maps = layer(maps)
        return maps

    return run


def _side_by_side(*branches: Layer) -> Layer:
    return lambda maps: torch.cat([branch(maps) for branch in branches], dim=1)


def _halve(maps: Tensor) -> Tensor:
    return F.max_pool2d(maps, 3, stride=2)


@dataclass(frozen=True)
class _Builder:
    """Makes layers from the tensors whose names start with `prefix`."""

    state: State
    device: torch.device
    tensorflow: bool
    prefix: str = ""

    def within(self, block: str) -> "_Builder":
        return _Builder(self.state, self.device, self.tensorflow, f"{block}.branch")

    def folded(self, name: str) -> tuple[Tensor, Tensor]:
        """The kernel and bias of a convolution followed by batch normalisation."""
        parts = ("conv.weight", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var")
        kernel, gain, shift, mean, variance = (self.state[f"{self.prefix}{name}.{part}"].double() for part in parts)
        scale = gain / (variance + NORM_EPSILON).sqrt()
        kernel = (kernel * scale.view(-1, 1, 1, 1)).float().to(self.device, memory_format=torch.channels_last)
        return kernel, (shift - mean * scale).float().to(self.device)

    def conv(self, name: str, stride: int = 1, padded: bool = True) -> Layer:
        kernel, bias = self.folded(name)
        padding = [side // 2 if padded and stride == 1 else 0 for side in kernel.shape[2:]]
        return lambda maps: F.conv2d(maps, kernel, bias, stride, padding).relu_()

    def convs(self, stem: str, count: int, last_stride: int = 1) -> Layer:
        return _chain(*(self.conv(f"{stem}_{n}", last_stride if n == count else 1) for n in range(1, count + 1)))

    def pooled(self) -> Layer:
        """TensorFlow leaves the padding out of an average; torchvision counts it."""
        kernel, bias = self.folded("_pool")
        average = partial(F.avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=not self.tensorflow)
        return lambda maps: average(F.conv2d(maps, kernel)).add_(bias.view(-1, 1, 1)).relu_()


def _stem(net: _Builder) -> Layer:
    first = net.conv("Conv2d_1a_3x3", stride=2), net.conv("Conv2d_2a_3x3", padded=False), net.conv("Conv2d_2b_3x3")
    return _chain(*first, _halve, net.conv("Conv2d_3b_1x1"), net.conv("Conv2d_4a_3x3", padded=False), _halve)


def _block_35(block: _Builder) -> Layer:
    return _side_by_side(block.conv("1x1"), block.convs("5x5", 2), block.convs("3x3dbl", 3), block.pooled())


def _down_to_17(block: _Builder) -> Layer:
    return _side_by_side(block.conv("3x3", stride=2), block.convs("3x3dbl", 3, last_stride=2), _halve)


def _block_17(block: _Builder) -> Layer:
    return _side_by_side(block.conv("1x1"), block.convs("7x7", 3), block.convs("7x7dbl", 5), block.pooled())


def _down_to_8(block: _Builder) -> Layer:
    return _side_by_side(block.convs("3x3", 2, last_stride=2), block.convs("7x7x3", 4, last_stride=2), _halve)


def _block_8(block: _Builder, max_pooled: bool = False) -> Layer:
    single = _chain(block.conv("3x3_1"), _side_by_side(block.conv("3x3_2a"), block.conv("3x3_2b")))
    double = _chain(block.convs("3x3dbl", 2), _side_by_side(block.conv("3x3dbl_3a"), block.conv("3x3dbl_3b")))
    largest = partial(F.max_pool2d, kernel_size=3, stride=1, padding=1)
    pool = _chain(largest, block.conv("_pool")) if max_pooled else block.pooled()
    return _side_by_side(block.conv("1x1"), single, double, pool)


def build_inception(state: State, tensorflow: bool, device: torch.device) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Pixels [B, 3, S, S] to pooled vectors [B, 2048] and logits [B, C].

    The 2015 TensorFlow graph pools by maximum in its last block, and its Inception Score omits the final bias.
    """
    net = _Builder(state, device, tensorflow)
    trunk = _chain(
        _stem(net),
        *(_block_35(net.within(f"Mixed_5{letter}")) for letter in "bcd"),
        _down_to_17(net.within("Mixed_6a")),
        *(_block_17(net.within(f"Mixed_6{letter}")) for letter in "bcde"),
        _down_to_8(net.within("Mixed_7a")),
        _block_8(net.within("Mixed_7b")),
        _block_8(net.within("Mixed_7c"), max_pooled=tensorflow),
    )
    classes = state["fc.weight"].float().to(device)
    bias = None if tensorflow else state["fc.bias"].float().to(device)

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor]:
        vectors = trunk(pixels.contiguous(memory_format=torch.channels_last)).mean(dim=(2, 3))
        return vectors, F.linear(vectors, classes, bias)

    return forward


def _stretch(pixels: Tensor, axis: int, size: int) -> Tensor:
    """TensorFlow 1's linear resampling along one axis: output pixel i reads position i × scale, with no offset."""
    length = pixels.shape[axis]
    position = torch.arange(size, dtype=torch.float32) * torch.tensor(length / size, dtype=torch.float32)
    before = position.long()
    low, high = pixels.index_select(axis, before), pixels.index_select(axis, (before + 1).clamp_max(length - 1))
    return low + (high - low) * (position - before).view(-1, *[1] * (pixels.ndim - 1 - axis))


def tensorflow_input(picture: Image.Image, size: int) -> Tensor:
    return (_stretch(_stretch(to_tensor(picture), 2, size), 1, size) - 128) / 128


def clean_input(picture: Image.Image, size: int) -> Tensor:
    """clean-fid: antialiased bicubic on float channels, so that nothing is rounded."""
    bands: Sequence[Image.Image] = picture.split()
    resized = [np.asarray(band.convert("F").resize((size, size), Image.Resampling.BICUBIC)) for band in bands]
    return (torch.from_numpy(np.stack(resized)).clamp(0, 255) - 128) / 128


def dmgan_input(picture: Image.Image, size: int) -> Tensor:
    """DM-GAN applies to [0, 1] pixels a rescaling meant for standardised ones. Published scores depend on it."""
    pixels = to_tensor(picture.resize((size, size), Image.Resampling.BILINEAR)) / 255
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return pixels * (std / 0.5) + (mean - 0.5) / 0.5


def finetuned_input(picture: Image.Image, size: int) -> Tensor:
    return to_tensor(picture.resize((size, size), Image.Resampling.BILINEAR)) / 127.5 - 1
