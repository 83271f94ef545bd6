"""ControlGAN's discriminators (Li et al. 2019): those of StackGAN++, and one that compares words with regions."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.discriminators.base import Features, Head, View, register_discriminator
from mirrorlab.t2i.discriminators.stacked import StackedDiscriminator


class WordHead(Head):
    """ControlGAN's word-level discriminator (section 3.3), on the backbone's regions, with learned projections."""

    serves = frozenset({"words"})

    def __init__(self, channels: int, width: int, text: int) -> None:
        super().__init__()
        self.to_regions = spectral_norm(nn.Linear(channels, width))
        self.to_words = nn.Linear(text, width)

    def forward(self, inputs: Tensor) -> Features:
        return Features(self.to_regions(inputs).mT[..., None])

    def by_word(self, features: Features, text: TextFeatures) -> Tensor:
        """Logits [B] that the image shows the words, each weighted by its likeness to the caption's mean word."""
        regions = features.last[..., 0]  # [B, C, R]
        words = self.to_words(text.words)  # [B, T, C]
        correlation = words @ regions / words.shape[-1] ** 0.5  # [B, T, R]
        shown = (correlation.softmax(dim=2) * correlation).sum(dim=2)  # each word with the regions it attends to
        unit = F.normalize(text.words, dim=-1)
        likeness = (unit * unit.sum(dim=1, keepdim=True)).sum(dim=2) / text.mask.sum(dim=1, keepdim=True)
        return (likeness.masked_fill(~text.mask, -torch.inf).softmax(dim=1) * shown).sum(dim=1)


@register_discriminator("word-level")
class ControlGANDiscriminator(StackedDiscriminator):
    serves = StackedDiscriminator.serves | WordHead.serves

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        on_pixels = super().make_heads(sizes, text, probe)
        return [*on_pixels, WordHead(probe.regions.shape[-1], 4 * self.settings.width, text)]

    def inputs(self, view: View) -> list[Tensor]:
        return [*view.images, view.features.regions]
