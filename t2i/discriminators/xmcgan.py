"""XMC-GAN's contrastive discriminator (Zhang et al. 2021)."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.pooling import block_means
from mirrorlab.t2i.discriminators.base import Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.layers import doublings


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
    """A projection discriminator, which also gives the image and region features of the contrastive losses."""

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
        self.verdict = spectral_norm(nn.Linear(widths[-1], 1))  # to the logit; stored weights have this name
        self.to_sentence = spectral_norm(nn.Linear(widths[-1], text))

    def forward(self, inputs: Tensor) -> Features:
        regions = self.body(inputs)
        return Features(self.rest(regions), self.to_regions(regions))

    def embed(self, features: Features) -> Tensor:
        return self.to_sentence(features.pooled)

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        projection = (self.embed(features) * F.normalize(sentence, dim=-1)).sum(dim=-1)
        return 16 * (self.verdict(features.pooled)[:, 0] + projection)  # a sum over the 4x4 map


@register_discriminator("contrastive")
class XMCGANDiscriminator(Discriminator):
    serves = ContrastiveHead.serves

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return [ContrastiveHead(size, self.settings.width, text) for size in sizes]
