"""Attention on Attention (Huang et al. 2019): a gate asks whether the attended vector answers the query."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    check_heads,
    mean_over_heads,
    mean_region,
    multi_head,
    padding_mask,
    per_caption,
    projection,
    split_heads,
    zero_state,
)
from mirrorlab.caption.autoregressive import Hidden, RecurrentCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Depth, Few, Fraction

REFINER_DROPOUT = 0.1


def attention_on_attention(width: int, query_width: int) -> nn.Module:
    """Eq. 6: from the attended vector and the query, an information vector times a sigmoid gate."""
    return nn.Sequential(nn.Linear(width + query_width, 2 * width), nn.GLU())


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

    def forward(self, regions: Tensor, padding: Tensor) -> Tensor:
        normed = self.norm(regions)
        keys, values = split_heads(self.key_value(normed), 2, self.heads)
        attended = multi_head(self.query(normed), keys, values, padding[:, None, None])[0]
        return regions + self.dropout(self.aoa(self.gate_dropout(torch.cat([attended, normed], dim=-1))))


@register_captioner("aoa")
class AttentionOnAttention(RecurrentCaptioner):
    class Options(RecurrentOptions):
        heads: Few = 8
        encoder_layers: Depth = 3
        input_dropout: Fraction = 0.0
        """Dropout on the word embeddings, the regions and the context that is fed back."""
        gate_dropout: Fraction = 0.0
        """Dropout on the input of the refining layers' gates."""

    @classmethod
    def check(cls, caption: Options) -> None:
        check_heads(caption.width, caption.heads)

    def build_layers(self, settings: Options, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(spec.probe.regions, width)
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
        padding = padding_mask(image)
        for refiner in self.refiners:
            regions = refiner(regions, padding)
        regions = self.norm(regions)
        mean = mean_region(regions, padding)
        keys_values = split_heads(self.key_value(regions), 2, self.settings.heads)
        return State((regions, mean, padding, *keys_values), (*zero_state(mean, self.settings.hidden), 0 * mean))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (_, mean, padding, keys, values), (hidden, cell, context) = state
        inputs = [self.input_dropout(word), per_caption(mean, word) + self.input_dropout(context)]
        hidden, cell = self.cell(torch.cat(inputs, dim=-1), (hidden, cell))
        query = self.query(hidden)[:, None]
        attended, weights = multi_head(query, keys, values, padding[:, None, None])
        context = self.aoa(torch.cat([attended[:, 0], hidden], dim=-1))
        return (context,), State(state.image, (hidden, cell, context)), mean_over_heads(weights, query)[:, 0]
