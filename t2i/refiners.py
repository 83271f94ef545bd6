"""How a stage brings the text into the hidden picture of the stage before.

A refiner maps hidden features [B, C, H, W], the text and the condition [B, K] to features of its `width`,
and to each word's attention [B, T, H, W].
"""

from collections.abc import Callable

import torch
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures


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


REFINERS: dict[str, Callable[[int, int, int], Refiner]] = {
    "word-attention": WordAttention,
    "global-local-attention": GlobalLocalAttention,
}
