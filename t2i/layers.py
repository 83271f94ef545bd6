"""Layers that several generators or discriminators use."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.t2i.ops.convolutions import Convolution, UpConvolution
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.training.devices import laid_out


def doublings(size: int, start: int = 4) -> int:
    """How often a side of `start` pixels doubles until it is `size`."""
    return (size // start).bit_length() - 1


def unit(features: Tensor) -> Tensor:
    """Scaled to a mean square of 1 along the last axis."""
    return F.rms_norm(features, features.shape[-1:])


def glu(features: Tensor) -> Tensor:
    """Gate the first half of the channels by the second, keeping the layout."""
    if features.is_contiguous():
        return F.glu(features, dim=1)
    features = features.movedim(1, -1)
    if features.is_cpu and features.dtype == torch.bfloat16:  # the fused kernel is not vectorised for this
        values, gates = features.chunk(2, dim=-1)
        return (values * gates.contiguous().sigmoid()).movedim(-1, 1)
    return F.glu(features, dim=-1).movedim(-1, 1)


def conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return Convolution(inputs, outputs, 3)


def joined(features: Tensor, vector: Tensor) -> Tensor:
    """Features [B, C, H, W] with a vector [B, K] appended at every pixel."""
    tiled = vector[:, None, None, :].expand(-1, *features.shape[2:], -1)
    return laid_out(torch.cat([features.movedim(1, -1), tiled], dim=-1).movedim(-1, 1))


def attend(hidden: Tensor, keys: Tensor, values: Tensor, mask: Tensor, tiled: bool = False) -> tuple[Tensor, Tensor]:
    """Each pixel of [B, C, H, W] takes a mixture of its own caption's words [B, T, C]. Also returns [B, T, H, W].

    The mask [B, T] is broadcast. The official code has it `tiled`, so that row r gets the mask of caption r mod B.
    """
    scores = rearrange(hidden, "b c h w -> b (h w) c") @ keys.mT
    visible = mask.repeat(scores.shape[1], 1).view_as(scores) if tiled else mask[:, None, :]
    attention = scores.masked_fill(~visible, -torch.inf).softmax(dim=-1)  # [B, H W, T]
    height = hidden.shape[2]
    context = laid_out(rearrange(attention @ values, "b (h w) c -> b c h w", h=height))
    return context, rearrange(attention, "b (h w) t -> b t h w", h=height)


def rectified(convolution: nn.Module, channels: int) -> nn.Sequential:
    """The convolution, then batch normalisation and a ReLU."""
    return nn.Sequential(convolution, BatchNorm(channels), nn.ReLU(inplace=True))


def scale_and_shift(features: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """(1 + scale) features + shift, so that zeros change nothing."""
    return torch.addcmul(shift, features, 1 + scale)


def seed_map(features: Tensor, side: int = 4) -> Tensor:
    """[B, C side side] as [B, C, side, side]."""
    return laid_out(features.unflatten(1, (-1, side, side)))


class ResidualBlock(nn.Module):
    """StackGAN++'s, with a GLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(conv3x3(width, 2 * width), BatchNorm(2 * width))
        self.second = nn.Sequential(conv3x3(width, width), BatchNorm(width))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(glu(self.first(features)))


class RectifiedResidual(nn.Sequential):
    """StackGAN's and HDGAN's, with a ReLU."""

    def __init__(self, width: int) -> None:
        super().__init__(rectified(conv3x3(width, width), width), conv3x3(width, width), BatchNorm(width))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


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
