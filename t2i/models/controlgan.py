"""ControlGAN (Li et al. 2019): channel-wise attention, a discriminator of words, and a perceptual loss."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import REFINERS, Slot
from mirrorlab.t2i.base.discriminator import Features, Head, View, register_discriminator
from mirrorlab.t2i.losses.adversarial import PickRows, check_reads_sentence, g_criterion, matching_aware
from mirrorlab.t2i.losses.base import d_loss, g_loss
from mirrorlab.t2i.models.attngan import WordAttention
from mirrorlab.t2i.models.stacked import StackedDiscriminator
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.devices import laid_out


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


@REFINERS.register("channel-attention")
class ChannelAttention(WordAttention):
    """Section 3.2: after each pixel, each channel takes a mixture of words, every word drawn as a map."""

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.width = 3 * slot.hidden
        self.to_maps = nn.Linear(slot.text, slot.side**2, bias=False)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        local, attention = super().forward(hidden, text, condition)
        maps = self.to_maps(text.words)  # [B, T, H W]
        scores = maps @ rearrange(local[:, self.slot.hidden :], "b c h w -> b (h w) c")  # [B, T, C]
        shares = scores.masked_fill(~text.mask[..., None], -torch.inf).softmax(dim=1)
        by_channel = laid_out(rearrange(maps.mT @ shares, "b (h w) c -> b c h w", h=self.slot.side))
        return torch.cat([local, by_channel], dim=1), attention


@d_loss("words", check_reads_sentence, reads_words=True)
def d_word_level(step: GanStep) -> Tensor:
    """ControlGAN's word-level loss."""
    text = step.networks.generator.normalised(step.text)

    def logits_of(head: Head, features: Features, pick: PickRows) -> Tensor:
        return head.by_word(features, TextFeatures(pick(text.sentence), pick(text.words), pick(text.mask)))

    return matching_aware(step, "words", logits_of)


@g_loss("words", check_reads_sentence, reads_words=True, trained_by="words")
def g_word_level(step: GanStep) -> Tensor:
    text = step.networks.generator.normalised(step.text)
    return g_criterion(step, *(head.by_word(fake, text) for head, fake in step.g_features("words")))


@g_loss("perceptual")
def perceptual(step: GanStep) -> Tensor:
    """The backbone's finest map should be that of the real image."""
    return F.mse_loss(step.fake.features.maps[0], step.real.features.maps[0])
