"""An attention block and a loss of one's own, for recipe.toml beside this file. See docs/guides/own-parts.md.

mirrorlab run --plugin parts.py --recipe recipe.toml --out runs/mine
mirrorlab generate "a red circle" --plugin parts.py --model runs/mine
"""

from typing import Any

import torch
from torch import Tensor, nn

import mirrorlab


@mirrorlab.register_refiner("multi-head")
class MultiHeadAttention(nn.Module):
    """Each pixel asks the words two questions at once."""

    def __init__(self, slot: Any) -> None:
        super().__init__()
        self.width = 2 * slot.hidden
        self.attention = nn.MultiheadAttention(slot.hidden, 2, kdim=slot.text, vdim=slot.text, batch_first=True)

    def forward(self, hidden: Tensor, text: Any, condition: Tensor) -> tuple[Tensor, Tensor]:
        pixels = hidden.flatten(2).mT  # [B, H W, C]
        grid = hidden.shape[2:]
        answers, looks = self.attention(pixels, text.words, text.words, key_padding_mask=~text.mask)
        return torch.cat([hidden, answers.mT.unflatten(2, grid)], dim=1), looks.mT.unflatten(2, grid)


@mirrorlab.register_loss("sharpness")
def sharpness(step: Any) -> Tensor:
    """Generated images should have as much edge as real ones."""

    def edges(pictures: Tensor) -> Tensor:
        return pictures.diff(dim=2).abs().mean() + pictures.diff(dim=3).abs().mean()

    return (edges(step.generated.images[-1]) - edges(step.batch.images)).abs()
