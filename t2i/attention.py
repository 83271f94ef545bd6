"""How a stage brings the text into the hidden image of the stage before.

A refiner maps hidden features [B, C, H, W], the text and the condition [B, K] to features of its `width`,
and to each word's attention [B, T, H, W], or None if it reads no words.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.corpus.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.layers import attend, conv3x3, glu, joined
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.t2i.settings import GeneratorSettings
from mirrorlab.training.devices import laid_out
from mirrorlab.training.options import with_options
from mirrorlab.training.registry import Registry


@dataclass(frozen=True)
class Slot:
    """Where a refiner goes: the channels and side of the hidden image, and the widths of words and condition."""

    hidden: int
    side: int
    text: int
    condition: int
    tiled_mask: bool = False


class Refiner(nn.Module):
    """A user's refiner needs only the `width`, and may be any module."""

    width: int
    reads_words = True
    reads_tiled_mask = False

    def __init__(self, slot: Slot) -> None:
        super().__init__()
        self.slot = slot


class WordAttention(Refiner):
    """AttnGAN, equation 2."""

    reads_tiled_mask = True

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.width = 2 * slot.hidden
        self.to_words = nn.Linear(slot.text, slot.hidden, bias=False)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        words = self.to_words(text.words)
        context, attention = attend(hidden, words, words, text.mask, self.slot.tiled_mask)
        return torch.cat([hidden, context], dim=1), attention


class GLAM(WordAttention):
    """MirrorGAN's global-local collaborative attentive module: attention to words (equation 4) and the sentence (5).

    As in the official code, sentence attention is a softmax over channels.
    """

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.to_sentence = nn.Linear(slot.condition, slot.hidden)
        self.compare = nn.Linear(slot.hidden, slot.hidden, bias=False)
        self.merge = nn.Conv2d(3 * slot.hidden, self.width, 1, bias=False)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        with_words, attention = super().forward(hidden, text, condition)  # [B, 2C, H, W]
        sentence = self.to_sentence(condition)[:, None, None, :]  # [B, 1, 1, C]
        sentence_attention = self.compare(hidden.movedim(1, -1) * sentence).softmax(dim=-1)  # [B, H, W, C]
        sentence_context = laid_out((sentence * sentence_attention).movedim(-1, 1))
        return self.merge(torch.cat([with_words, sentence_context], dim=1)), attention


class ChannelAttention(WordAttention):
    """ControlGAN, section 3.2: after each pixel, each channel takes a mixture of words, every word drawn as a map."""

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


class JointConvolution(Refiner):
    """StackGAN++: the condition is appended at every pixel."""

    reads_words = False

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.width = hidden = slot.hidden
        self.mix = nn.Sequential(conv3x3(hidden + slot.condition, 2 * hidden), BatchNorm(2 * hidden))

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, None]:
        return glu(self.mix(joined(hidden, condition))), None


class DynamicMemory(Refiner):
    """DM-GAN, sections 3.1 to 3.3: gated writing, key-value reading, and a gated response."""

    reads_tiled_mask = True

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        hidden = slot.hidden
        text = slot.text
        self.width = 2 * hidden
        self.word_gate = nn.Linear(text, 1, bias=False)
        self.picture_gate = nn.Linear(hidden, 1, bias=False)
        self.from_word = nn.Linear(text, 2 * hidden)
        self.from_picture = nn.Linear(hidden, 2 * hidden)
        self.key = nn.Linear(2 * hidden, hidden)
        self.value = nn.Linear(2 * hidden, hidden)
        self.response_gate = nn.Linear(2 * hidden, 1)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        image = hidden.mean(dim=(2, 3)).detach()[:, None]  # [B, 1, C]
        writing = (self.word_gate(text.words) + self.picture_gate(image)).sigmoid()  # [B, T, 1]
        memory = writing * self.from_word(text.words).relu() + (1 - writing) * self.from_picture(image).relu()
        keys = self.key(memory).relu()
        values = self.value(memory).relu()
        read, attention = attend(hidden, keys, values, text.mask, self.slot.tiled_mask)
        response = self.response_gate(torch.cat([hidden, read], dim=1).movedim(1, -1)).sigmoid().movedim(-1, 1)
        mixed = response * read + (1 - response) * hidden
        return torch.cat([mixed, mixed], dim=1), attention


REFINERS: Registry[type[Refiner]] = Registry("t2i.generator.refiner", nn.Module)
REFINERS |= {
    "word-attention": WordAttention,
    "global-local-attention": GLAM,
    "channel-attention": ChannelAttention,
    "joint": JointConvolution,
    "memory": DynamicMemory,
}


def refiner_of(settings: GeneratorSettings) -> Callable[[Slot], Refiner]:
    return with_options(REFINERS[settings.refiner], settings.refiner, settings.options, "t2i.generator")


def refine(refiner: Refiner, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor | None]:
    """Calls the refiner, and holds it to its `width`."""
    refined, attention = refiner(hidden, text, condition)
    expected = [len(hidden), refiner.width, *hidden.shape[2:]]
    if [*refined.shape] != expected:
        name = type(refiner).__name__
        raise InputError(f"{name} gave features of shape {[*refined.shape]}; its width promises {expected}.")
    return refined, attention
