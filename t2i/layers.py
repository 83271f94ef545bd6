"""Blocks of the generators."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def glu(features: Tensor) -> Tensor:
    """Gate the first half of the channels by the second, keeping the channels-last layout."""
    return F.glu(features.movedim(1, -1), dim=-1).movedim(-1, 1)


def conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def joined(features: Tensor, vector: Tensor) -> Tensor:
    """Features [B, C, H, W] with a vector [B, K] appended at every pixel."""
    tiled = vector[:, None, None, :].expand(-1, *features.shape[2:], -1)
    return torch.cat([features.movedim(1, -1), tiled], dim=-1).movedim(-1, 1)


class UpConvolution(nn.Module):
    """Nearest-neighbour doubling and a 3x3 convolution, as one 4x4 transposed convolution with 2.25x fewer products.

    Doubled pixels meet neighbouring taps together, so each tap of the larger kernel is the sum of a 2x2 block.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        plain = nn.Conv2d(inputs, outputs, 3, bias=bias)
        self.weight, self.bias = nn.Parameter(self.from_plain(plain.weight.detach())), plain.bias

    @staticmethod
    def from_plain(weight: Tensor) -> Tensor:
        """A plain convolution's weight [O, I, 3, 3], turned as a transposed one reads it."""
        return weight.flip(2, 3).transpose(0, 1).contiguous()

    def forward(self, features: Tensor) -> Tensor:
        kernel = 4 * F.avg_pool2d(self.weight, 2, stride=1, padding=1)
        return F.conv_transpose2d(features, kernel, self.bias, stride=2, padding=1)


class UpBlock(nn.Module):
    """Doubles the side. With a `style` width, a style vector scales and shifts every channel."""

    def __init__(self, inputs: int, outputs: int, gated: bool, style: int | None) -> None:
        super().__init__()
        channels, self.gated = outputs * (2 if gated else 1), gated
        self.conv, self.norm = UpConvolution(inputs, channels), nn.BatchNorm2d(channels)
        self.modulation = nn.Linear(style, 2 * channels) if style else None

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        features = self.norm(self.conv(features))
        if self.modulation is not None:
            scale, shift = self.modulation(style)[..., None, None].chunk(2, dim=1)
            features = torch.addcmul(shift, features, 1 + scale)
        return glu(features) if self.gated else F.leaky_relu(features, 0.2, inplace=True)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(conv3x3(width, 2 * width), nn.BatchNorm2d(2 * width))
        self.second = nn.Sequential(conv3x3(width, width), nn.BatchNorm2d(width))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(glu(self.first(features)))


@torch.no_grad()
def initialise_orthogonally(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(layer.weight)
            if layer.bias is not None:
                layer.bias.zero_()
        elif isinstance(layer, UpConvolution):
            layer.weight.copy_(layer.from_plain(nn.init.orthogonal_(layer.weight.transpose(0, 1).contiguous())))
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.weight.normal_(1, 0.02)
