"""Discriminators. Each is a list of heads, and each head judges a picture alone and against a sentence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.trunks import ImageFeatures
from mirrorlab.t2i.generator import doublings
from mirrorlab.t2i.layers import conv3x3, initialise_orthogonally, joined
from mirrorlab.t2i.settings import DiscriminatorSettings


class Head(nn.Module):
    """`forward` encodes a picture or a feature map to a code [B, C, 4, 4]; the verdicts read that code."""

    body: nn.Module

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(inputs)

    def unconditional(self, code: Tensor) -> Tensor:
        """Logits [B, ...] that the picture is real."""
        raise NotImplementedError

    def conditional(self, code: Tensor, sentence: Tensor) -> Tensor:
        raise NotImplementedError


def _layer(inputs: int, outputs: int, stride: int, spectral: bool, first: bool = False) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=spectral)
    nn.init.orthogonal_(convolution.weight)
    norm = [] if spectral or first else [nn.BatchNorm2d(outputs)]
    return nn.Sequential(
        spectral_norm(convolution) if spectral else convolution, *norm, nn.LeakyReLU(0.2, inplace=True)
    )


class StackHead(Head):
    """StackGAN++'s discriminator for one picture size: halve to 4x4, then narrow back to eight times the width."""

    def __init__(self, size: int, width: int, text: int, spectral: bool = False) -> None:
        super().__init__()
        widths = [width << n for n in range(doublings(size))]
        code = min(widths[-1], 8 * width)
        self.body = nn.Sequential(
            _layer(3, width, 2, spectral, first=True),
            *(_layer(*pair, 2, spectral) for pair in pairwise(widths)),
            *(_layer(*pair, 1, spectral) for pair in pairwise(widths[:2:-1])),
        )
        self.joint = _layer(code + text, code, 1, spectral)
        self.verdicts = nn.ModuleDict({name: nn.Linear(16 * code, 1) for name in ("alone", "paired")})
        initialise_orthogonally(self.verdicts)

    def unconditional(self, code: Tensor) -> Tensor:
        return self.verdicts["alone"](code.flatten(1))

    def conditional(self, code: Tensor, sentence: Tensor) -> Tensor:
        return self.verdicts["paired"](self.joint(joined(code, sentence)).flatten(1))


class _HalvingBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        halve, mix = nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), conv3x3(outputs, outputs)
        self.residual = nn.Sequential(halve, nn.LeakyReLU(0.2), mix, nn.LeakyReLU(0.2))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(F.avg_pool2d(features, 2)) + self.gain * self.residual(features)


class OneWayHead(Head):
    """DF-GAN's discriminator: residual blocks, and a single verdict on the picture and the sentence together."""

    def __init__(self, size: int, width: int, text: int) -> None:
        super().__init__()
        widths = [width << min(n, 3) for n in range(doublings(size) + 1)]
        self.body = nn.Sequential(nn.Conv2d(3, width, 3, 1, 1), *(_HalvingBlock(*pair) for pair in pairwise(widths)))
        self.joint, self.verdict = conv3x3(widths[-1] + text, 2 * width), nn.Linear(16 * 2 * width, 1, bias=False)

    def conditional(self, code: Tensor, sentence: Tensor) -> Tensor:
        return self.verdict(F.leaky_relu(self.joint(joined(code, sentence)), 0.2).flatten(1))


class PatchHead(Head):
    """A small spectrally normalised head: patch scores, and a pooled vector to hold against the sentence."""

    def __init__(self, channels: int, size: int, width: int, text: int, whole: bool) -> None:
        super().__init__()
        halvings = max(doublings(size), 0)
        widths = [channels, *(max(width >> n, 16) for n in reversed(range(halvings)))]
        convolutions = [nn.Conv2d(inputs, outputs, 4, 2, 1) for inputs, outputs in pairwise(widths)]
        self.body = nn.Sequential()
        for convolution in convolutions or [nn.Conv2d(channels, width, 3, 1, 1)]:
            self.body.extend(nn.Sequential(spectral_norm(convolution), nn.LeakyReLU(0.2, inplace=True)))
        code = widths[-1] if convolutions else width
        self.to_patch = spectral_norm(nn.Linear(code, 1))
        self.to_sentence = nn.Linear(code, text)
        self.to_whole = nn.Sequential(nn.Linear(16 * code, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1)) if whole else None

    def unconditional(self, code: Tensor) -> Tensor:
        patches = self.to_patch(code.movedim(1, -1)).flatten(1)
        if self.to_whole is None:
            return patches
        whole = self.to_whole(F.adaptive_avg_pool2d(code, 4).movedim(1, -1).flatten(1))
        return torch.cat([patches, whole.expand_as(patches)], dim=1)  # it weighs as much as all patches

    def embed(self, code: Tensor) -> Tensor:
        return self.to_sentence(code.mean(dim=(2, 3)))

    def conditional(self, code: Tensor, sentence: Tensor) -> Tensor:
        return (self.embed(code) * F.normalize(sentence, dim=-1)).sum(dim=-1)


class Discriminator(nn.Module):
    """One head for each stage's picture and, if it reads the trunk, one for each of the trunk's maps."""

    def __init__(self, heads: Sequence[Head]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)

    def forward(self, inputs: Sequence[Tensor]) -> list[tuple[nn.Module, Tensor]]:
        """Each head, with its code of its input."""
        return [(head, head(tensor)) for head, tensor in zip(self.heads, inputs, strict=True)]


def stacked(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    return Discriminator([StackHead(size, settings.width, text, settings.spectral) for size in sizes])


def one_way(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    return Discriminator([OneWayHead(size, settings.width, text) for size in sizes])


def feature(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    """Heads on a frozen trunk learn in minutes what heads on pixels alone learn in hours (Sauer et al. 2021)."""
    shapes = [(3, size) for size in sizes] + [(level.shape[1], level.shape[2]) for level in probe.maps]
    return Discriminator([PatchHead(*shape, settings.width, text, settings.whole) for shape in shapes])


@dataclass(frozen=True)
class Kind:
    build: Callable[[DiscriminatorSettings, Sequence[int], int, ImageFeatures], Discriminator]
    verdicts: tuple[str, ...]  # the adversarial terms that its heads can serve
    reads_trunk: bool = False
    batch_free: bool = False  # no batch normalisation, so real and generated pictures can share one pass


VERDICTS = ("unconditional", "conditional", "contrastive")
DISCRIMINATORS = {
    "stacked": Kind(stacked, VERDICTS[:2]),
    "one-way": Kind(one_way, ("conditional",), batch_free=True),
    "feature": Kind(feature, VERDICTS, reads_trunk=True, batch_free=True),
}
