"""How a stage brings the text into the hidden picture of the stage before.

A refiner maps hidden features [B, C, H, W], the text and the condition [B, K] to features of its `width`,
and to each word's attention [B, T, H, W], or None if it reads no words.
"""

from collections.abc import Callable

import torch
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.layers import conv3x3, glu, joined


class Refiner(nn.Module):
    width: int


def attend(hidden: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel takes a mixture of its own caption's words [B, T, C]; the mask is broadcast, never tiled."""
    scores = rearrange(hidden, "b c h w -> b (h w) c") @ keys.mT
    attention = scores.masked_fill(~mask[:, None, :], -torch.inf).softmax(dim=-1)  # [B, H W, T]
    height = hidden.shape[2]
    context = rearrange(attention @ values, "b (h w) c -> b c h w", h=height)
    return context, rearrange(attention, "b (h w) t -> b t h w", h=height)


class WordAttention(Refiner):
    """AttnGAN, equation 2."""

    def __init__(self, hidden: int, text: int, condition: int) -> None:
        super().__init__()
        self.width = 2 * hidden
        self.to_words = nn.Linear(text, hidden, bias=False)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        words = self.to_words(text.words)
        context, attention = attend(hidden, words, words, text.mask)
        return torch.cat([hidden, context], dim=1), attention


class GlobalLocalAttention(WordAttention):
    """MirrorGAN's GLAM, equations 4 and 5. As in the official code, sentence attention is a softmax over channels."""

    def __init__(self, hidden: int, text: int, condition: int) -> None:
        super().__init__(hidden, text, condition)
        self.to_sentence = nn.Linear(condition, hidden)
        self.compare = nn.Linear(hidden, hidden, bias=False)
        self.merge = nn.Conv2d(3 * hidden, self.width, 1, bias=False)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        local, attention = super().forward(hidden, text, condition)
        sentence = self.to_sentence(condition)[:, None, None, :]
        overall = sentence * self.compare(hidden.movedim(1, -1) * sentence).softmax(dim=-1)
        return self.merge(torch.cat([local, overall.movedim(-1, 1)], dim=1)), attention


class JointConvolution(Refiner):
    """StackGAN++: the condition is appended at every pixel."""

    def __init__(self, hidden: int, text: int, condition: int) -> None:
        super().__init__()
        self.width = hidden
        self.mix = nn.Sequential(conv3x3(hidden + condition, 2 * hidden), nn.BatchNorm2d(2 * hidden))

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, None]:
        return glu(self.mix(joined(hidden, condition))), None


class DynamicMemory(Refiner):
    """DM-GAN, sections 3.1 to 3.3: gated writing, key-value reading, and a gated response."""

    def __init__(self, hidden: int, text: int, condition: int) -> None:
        super().__init__()
        self.width = 2 * hidden
        self.word_gate, self.picture_gate = nn.Linear(text, 1, bias=False), nn.Linear(hidden, 1, bias=False)
        self.from_word, self.from_picture = nn.Linear(text, 2 * hidden), nn.Linear(hidden, 2 * hidden)
        self.key, self.value = nn.Linear(2 * hidden, hidden), nn.Linear(2 * hidden, hidden)
        self.response_gate = nn.Linear(2 * hidden, 1)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        picture = hidden.mean(dim=(2, 3)).detach()[:, None]  # [B, 1, C]
        writing = (self.word_gate(text.words) + self.picture_gate(picture)).sigmoid()  # [B, T, 1]
        memory = writing * self.from_word(text.words).relu() + (1 - writing) * self.from_picture(picture).relu()
        read, attention = attend(hidden, self.key(memory).relu(), self.value(memory).relu(), text.mask)
        response = self.response_gate(torch.cat([hidden, read], dim=1).movedim(1, -1)).sigmoid().movedim(-1, 1)
        mixed = response * read + (1 - response) * hidden
        return torch.cat([mixed, mixed], dim=1), attention


REFINERS: dict[str, Callable[[int, int, int], Refiner]] = {
    "word-attention": WordAttention,
    "global-local-attention": GlobalLocalAttention,
    "joint": JointConvolution,
    "memory": DynamicMemory,
}
