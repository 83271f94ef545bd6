"""The heads that discriminators are made of. Each encodes an image or a feature map once, and gives verdicts on it."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.pooling import block_means
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.generators.base import doublings
from mirrorlab.t2i.layers import conv3x3, initialise_orthogonally, joined
from mirrorlab.t2i.ops.convolutions import Convolution
from mirrorlab.t2i.ops.normalisation import BatchNorm


@dataclass(frozen=True)
class Code:
    whole: Tensor  # [B, C, 4, 4] or smaller
    regions: Tensor | None = None  # [B, C, H, W], of an earlier layer

    def __getitem__(self, rows: slice) -> "Code":
        return Code(self.whole[rows], None if self.regions is None else self.regions[rows])

    @property
    def pooled(self) -> Tensor:
        return self.whole.mean(dim=(2, 3))


class Head(nn.Module):
    body: nn.Module
    serves: frozenset[str]  # the loss terms that ask for its verdicts

    def forward(self, inputs: Tensor) -> Code:
        return Code(self.body(inputs))

    def unconditional(self, code: Code) -> Tensor:
        """Logits [B, ...] that the image is real."""
        raise NotImplementedError

    def conditional(self, code: Code, sentence: Tensor) -> Tensor:
        """Logits [B, ...] that it is real and fits the sentence."""
        raise NotImplementedError


def _layer(inputs: int, outputs: int, stride: int, spectral: bool, first: bool = False) -> nn.Sequential:
    convolution = Convolution(inputs, outputs, 2 + stride, stride, bias=spectral)
    nn.init.orthogonal_(convolution.weight)
    norm = [] if spectral or first else [BatchNorm(outputs)]
    return nn.Sequential(
        spectral_norm(convolution) if spectral else convolution, *norm, nn.LeakyReLU(0.2, inplace=True)
    )


class StackHead(Head):
    """StackGAN++'s discriminator for one image size: halve to 4x4, then narrow back to eight times the width."""

    body: nn.Sequential
    serves = frozenset({"unconditional", "conditional", "interpolation", "class", "siamese"})

    def __init__(self, size: int, width: int, text: int, spectral: bool = False, classes: int = 0) -> None:
        super().__init__()
        self.widths = widths = [width << n for n in range(doublings(size))]
        code = min(widths[-1], 8 * width)
        self.body = nn.Sequential(
            _layer(3, width, 2, spectral, first=True),
            *(_layer(*pair, 2, spectral) for pair in pairwise(widths)),
            *(_layer(*pair, 1, spectral) for pair in pairwise(widths[:2:-1])),
        )
        self.joint = _layer(code + text, code, 1, spectral)
        self.verdicts = nn.ModuleDict({name: nn.Linear(16 * code, 1) for name in ("alone", "paired")})
        if classes:
            self.verdicts["class"] = nn.Linear(16 * code, classes)
        initialise_orthogonally(self.verdicts)

    def unconditional(self, code: Code) -> Tensor:
        return self.verdicts["alone"](code.whole.flatten(1))

    def conditional(self, code: Code, sentence: Tensor) -> Tensor:
        return self.verdicts["paired"](self.joint(joined(code.whole, sentence)).flatten(1))

    def classify(self, code: Code) -> Tensor:
        return self.verdicts["class"](code.whole.flatten(1))


class LocalHead(StackHead):
    """HDGAN's head for its largest size: realism is judged on 5x5 overlapping patches, and the pair as a whole."""

    def __init__(self, size: int, width: int, text: int, spectral: bool, classes: int) -> None:
        super().__init__(size, width, text, spectral, classes)
        self.verdicts["alone"] = nn.Conv2d(self.widths[-2], 1, 4)

    def forward(self, inputs: Tensor) -> Code:
        regions = self.body[: len(self.widths) - 1](inputs)  # 8x8
        return Code(self.body[len(self.widths) - 1 :](regions), regions)

    def unconditional(self, code: Code) -> Tensor:
        return self.verdicts["alone"](code.regions)


class WordHead(Head):
    """ControlGAN's word-level discriminator (section 3.3), on the backbone's regions, with learned projections."""

    serves = frozenset({"words"})

    def __init__(self, channels: int, width: int, text: int) -> None:
        super().__init__()
        self.to_regions = spectral_norm(nn.Linear(channels, width))
        self.to_words = nn.Linear(text, width)

    def forward(self, inputs: Tensor) -> Code:
        return Code(self.to_regions(inputs).mT[..., None])

    def by_word(self, code: Code, text: TextFeatures) -> Tensor:
        """Logits [B] that the image shows the words, each weighted by its likeness to the caption's mean word."""
        regions = code.whole[..., 0]  # [B, C, R]
        words = self.to_words(text.words)  # [B, T, C]
        correlation = words @ regions / words.shape[-1] ** 0.5  # [B, T, R]
        shown = (correlation.softmax(dim=2) * correlation).sum(dim=2)  # each word with the regions it attends to
        unit = F.normalize(text.words, dim=-1)
        likeness = (unit * unit.sum(dim=1, keepdim=True)).sum(dim=2) / text.mask.sum(dim=1, keepdim=True)
        return (likeness.masked_fill(~text.mask, -torch.inf).softmax(dim=1) * shown).sum(dim=1)


class _HalvingBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        halve = nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False)
        mix = conv3x3(outputs, outputs)
        self.residual = nn.Sequential(halve, nn.LeakyReLU(0.2), mix, nn.LeakyReLU(0.2))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.gain = nn.Parameter(torch.full((1,), gain))

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(F.avg_pool2d(features, 2)) + self.gain * self.residual(features)


class OneWayHead(Head):
    """DF-GAN's discriminator: residual blocks, and a single verdict on the image and the sentence together.

    While the blocks' gains are 0, as they are at first in the paper, it sees only the image averaged to 4x4.
    """

    serves = frozenset({"conditional", "interpolation", "siamese"})

    def __init__(self, size: int, width: int, text: int, residual_gain: float) -> None:
        super().__init__()
        widths = [width << min(n, 3) for n in range(doublings(size) + 1)]
        self.body = nn.Sequential(nn.Conv2d(3, width, 3, 1, 1))
        self.body.extend(_HalvingBlock(*pair, residual_gain) for pair in pairwise(widths))
        self.joint = conv3x3(widths[-1] + text, 2 * width)
        self.verdict = nn.Linear(16 * 2 * width, 1, bias=False)

    def conditional(self, code: Code, sentence: Tensor) -> Tensor:
        return self.verdict(F.leaky_relu(self.joint(joined(code.whole, sentence)), 0.2).flatten(1))


class _ResidualBlock(nn.Module):
    """Pooling after a 3x3 convolution is a strided 4x4 one, at less than half the products."""

    def __init__(self, inputs: int, outputs: int, halves: bool) -> None:
        super().__init__()
        self.first = spectral_norm(nn.Conv2d(inputs, outputs, 3, padding=1))
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        spectral_norm(self.second)
        self.shortcut = spectral_norm(nn.Conv2d(inputs, outputs, 1))
        self.halves = halves

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features if features.shape[1] == 3 else features.relu()).relu()
        if not self.halves:
            return self.shortcut(features) + self.second(hidden)
        kernel = block_means(self.second.weight)
        return self.shortcut(F.avg_pool2d(features, 2)) + F.conv2d(hidden, kernel, self.second.bias, 2, 1)


class ContrastiveHead(Head):
    """XMC-GAN's discriminator: a projection verdict, and the image and region features of its contrastive losses."""

    serves = frozenset({"conditional", "interpolation", "siamese", "contrastive", "word_contrast", "picture_contrast"})

    def __init__(self, size: int, width: int, text: int) -> None:
        super().__init__()
        times = doublings(size)
        factors = [1, 2, 4, *[8] * (times - 4), 16][:times]
        widths = [3, *(width * factor for factor in factors), width * factors[-1]]
        blocks = [_ResidualBlock(*pair, halves=n < times) for n, pair in enumerate(pairwise(widths))]
        early = max(times - 2, min(2, times - 1))  # to 16x16 regions, or 8x8 in an image of 32 px or less
        self.body = nn.Sequential(*blocks[:early])
        self.rest = nn.Sequential(*blocks[early:], nn.ReLU())
        self.to_regions = spectral_norm(nn.Conv2d(widths[early], text, 1))
        self.verdict, self.to_sentence = (spectral_norm(nn.Linear(widths[-1], outputs)) for outputs in (1, text))

    def forward(self, inputs: Tensor) -> Code:
        regions = self.body(inputs)
        return Code(self.rest(regions), self.to_regions(regions))

    def embed(self, code: Code) -> Tensor:
        return self.to_sentence(code.pooled)

    def conditional(self, code: Code, sentence: Tensor) -> Tensor:
        projection = (self.embed(code) * F.normalize(sentence, dim=-1)).sum(dim=-1)
        return 16 * (self.verdict(code.pooled)[:, 0] + projection)  # a sum over the 4x4 map
