"""Attention on Attention (Huang et al. 2019): a gate asks whether what was found answers the query."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    blank_memory,
    for_each,
    gaps_of,
    mean_region,
    multi_head,
    over_heads,
    projection,
    split_heads,
)
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, Recurrent
from mirrorlab.shared_encoders.image import ImageFeatures

REFINER_DROPOUT = 0.1


def attention_on_attention(width: int, asker: int) -> nn.Module:
    """Eq. 6: from the attended vector and the query, an information vector times a sigmoid gate."""
    return nn.Sequential(nn.Linear(width + asker, 2 * width), nn.GLU())


class Refiner(nn.Module):
    """Self-attention among the regions, with the gate in place of a feed-forward layer."""

    def __init__(self, width: int, heads: int, gate_dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.aoa = attention_on_attention(width, width)
        self.dropout = nn.Dropout(REFINER_DROPOUT)
        self.heads = heads
        self.gate_dropout = nn.Dropout(gate_dropout)

    def forward(self, regions: Tensor, gaps: Tensor) -> Tensor:
        normed = self.norm(regions)
        keys, values = split_heads(self.key_value(normed), 2, self.heads)
        attended = multi_head(self.query(normed), keys, values, gaps[:, None, None])[0]
        return regions + self.dropout(self.aoa(self.gate_dropout(torch.cat([attended, normed], dim=-1))))


class AttentionOnAttention(Recurrent):
    reads = Recurrent.reads | {"heads", "encoder_layers", "input_dropout", "gate_dropout"}

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(given.probe.regions, width)
        self.norm = nn.LayerNorm(width)
        self.refiners = nn.ModuleList(
            Refiner(width, settings.heads, settings.gate_dropout) for _ in range(settings.encoder_layers)
        )
        self.input_dropout = nn.Dropout(settings.input_dropout)
        self.cell = nn.LSTMCell(2 * width, hidden)
        self.aoa = attention_on_attention(width, hidden)
        self.query = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, width))
        self.key_value = nn.Linear(width, 2 * width)

    def start(self, image: ImageFeatures) -> State:
        regions = self.input_dropout(self.to_region(image.regions))
        gaps = gaps_of(image)
        for refiner in self.refiners:
            regions = refiner(regions, gaps)
        regions = self.norm(regions)
        mean = mean_region(regions, gaps)
        keys_values = split_heads(self.key_value(regions), 2, self.settings.heads)
        return State((regions, mean, gaps, *keys_values), (*blank_memory(mean, self.settings.hidden), 0 * mean))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (_, mean, gaps, keys, values), (hidden, cell, context) = state
        inputs = [self.input_dropout(word), for_each(mean, word) + self.input_dropout(context)]
        hidden, cell = self.cell(torch.cat(inputs, dim=-1), (hidden, cell))
        query = self.query(hidden)[:, None]
        attended, weights = multi_head(query, keys, values, gaps[:, None, None])
        context = self.aoa(torch.cat([attended[:, 0], hidden], dim=-1))
        return (context,), State(state.image, (hidden, cell, context)), over_heads(weights, query)[:, 0]
