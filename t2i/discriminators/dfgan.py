"""DF-GAN's discriminator (Tao et al. 2022), with its one-way output."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.discriminators.base import Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.layers import conv3x3, doublings, joined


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
    """Residual blocks, and a single logit for the image and the sentence together.

    While the blocks' gains are 0, as they are at first in the paper, it sees only the image averaged to 4x4.
    """

    serves = frozenset({"conditional", "interpolation", "siamese"})

    def __init__(self, size: int, width: int, text: int, residual_gain: float) -> None:
        super().__init__()
        widths = [width << min(n, 3) for n in range(doublings(size) + 1)]
        self.body = nn.Sequential(nn.Conv2d(3, width, 3, 1, 1))
        self.body.extend(_HalvingBlock(*pair, residual_gain) for pair in pairwise(widths))
        self.joint = conv3x3(widths[-1] + text, 2 * width)
        self.verdict = nn.Linear(16 * 2 * width, 1, bias=False)  # to the logit; stored weights have this name

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        return self.verdict(F.leaky_relu(self.joint(joined(features.last, sentence)), 0.2).flatten(1))


@register_discriminator("one-way")
class DFGANDiscriminator(Discriminator):
    serves = OneWayHead.serves
    reads = Discriminator.reads | {"residual_gain"}

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return [OneWayHead(size, self.settings.width, text, self.settings.residual_gain) for size in sizes]
