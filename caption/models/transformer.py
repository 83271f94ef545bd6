"""The transformer (Vaswani et al. 2017) over regions."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import check_heads, mean_over_heads, multi_head, padding_mask, split_heads
from mirrorlab.caption.autoregressive import AutoregressiveCaptioner, Hidden, WordOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.packing import Packing
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Depth, Few, PositiveDepth, Width


class TransformerOptions(WordOptions):
    hidden: Width = 512  # of a feed-forward layer
    layers: PositiveDepth = 3
    """Layers of the decoder."""
    encoder_layers: Depth = 3
    """Layers of self-attention among the regions."""
    heads: Few = 8
    """Heads of attention."""


def feed_forward(settings: TransformerOptions) -> nn.Module:
    width = settings.width
    hidden = settings.hidden
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, width))


def sinusoids(first: int, like: Tensor) -> Tensor:
    """[T, W], for the T positions of `like` [N, T, W]."""
    _, length, width = like.shape
    rates = 10_000 ** -(torch.arange(0, width, 2, device=like.device) / width)
    angles = torch.arange(first, first + length, device=like.device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]


class EncoderLayer(nn.Module):
    """Self-attention among the regions, and a feed-forward layer."""

    def __init__(self, settings: TransformerOptions) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.feed = feed_forward(settings)
        self.dropout = nn.Dropout(settings.dropout)

    def keys_and_values(self, regions: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        """What is attended to, [P, R, 2 W], and its padding mask [P, R]."""
        return self.key_value(regions), padding

    def forward(self, regions: Tensor, padding: Tensor) -> Tensor:
        normed = self.norm(regions)
        key_value, padding = self.keys_and_values(normed, padding)
        keys, values = split_heads(key_value, 2, self.heads)
        attended = multi_head(self.query(normed), keys, values, padding[:, None, None])[0]
        regions = regions + self.dropout(self.out(attended))
        return regions + self.dropout(self.feed(regions))


class DecoderLayer(nn.Module):
    """Masked self-attention, attention to the encoder's output, and a feed-forward layer."""

    def __init__(self, settings: TransformerOptions) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.own_norm = nn.LayerNorm(width)
        self.own_query = nn.Linear(width, width)
        self.own_key_value = nn.Linear(width, 2 * width)
        self.own_out = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.build_combination(settings)
        self.feed = feed_forward(settings)
        self.dropout = nn.Dropout(settings.dropout)

    def build_combination(self, settings: TransformerOptions) -> None:
        """The layers that `combine` needs."""

    def combine(self, words: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """Of what `words` [n, W] read from each level of the encoder, each [n, W]. Here there is one level."""
        return levels[0]

    def self_attention(self, words: Tensor, earlier: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
        """Masked self-attention of packed `words` [n, W]. `earlier` [N, 2, H, t, W / H] holds keys and values."""
        normed = self.own_norm(words)
        new = packing.unpack(self.own_key_value(normed)).unflatten(-1, (2, self.heads, -1)).permute(0, 2, 3, 1, 4)
        cache = torch.cat([earlier.to(new.dtype), new], dim=3)
        causal_mask = new.new_full((new.shape[3], cache.shape[3]), -torch.inf).triu(1 + earlier.shape[3])
        attended = multi_head(packing.unpack(self.own_query(normed)), cache[:, 0], cache[:, 1], causal_mask)[0]
        return words + self.dropout(self.own_out(packing.pack(attended))), cache

    def cross_attention(
        self, words: Tensor, keys_values: Sequence[Tensor], padding: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """`keys_values` holds those of each level in turn. Also returns the last level's attention."""
        normed = self.norm(words)
        queries = packing.unpack(self.query(normed))
        levels = []
        for keys, values in zip(keys_values[::2], keys_values[1::2], strict=True):
            attended, weights = multi_head(queries, keys, values, padding[:, None, None].to(keys.dtype))
            levels.append(self.out(packing.pack(attended)))
        words = words + self.dropout(self.combine(normed, levels))
        return words + self.dropout(self.feed(words)), mean_over_heads(weights, queries)


@register_captioner("transformer")
class Transformer(AutoregressiveCaptioner):
    """The image's pooled vector is one more region, the last; attention maps leave it out."""

    encoder_layer: type[nn.Module] = EncoderLayer
    decoder_layer = DecoderLayer
    unmapped = 1  # so many of the encoder's last outputs are no regions
    Options: ClassVar[type[TransformerOptions]] = TransformerOptions

    @classmethod
    def check(cls, caption: TransformerOptions) -> None:
        check_heads(caption.width, caption.heads)

    @property
    def levels(self) -> int:
        """How many of the encoder's last outputs the decoder attends to."""
        return 1

    @property
    def tensors_per_layer(self) -> int:
        """The keys and values of the image that each decoder layer has in the state."""
        return 2 * self.levels

    def build_layers(self, settings: Any, spec: CaptionerSpec) -> None:
        width = settings.width
        self.to_region = nn.Linear(spec.probe.regions.shape[-1], width)
        self.to_picture = nn.Linear(spec.probe.pooled.shape[-1], width)
        self.encoder = nn.ModuleList(self.encoder_layer(settings) for _ in range(settings.encoder_layers))
        self.decoder = nn.ModuleList(self.decoder_layer(settings) for _ in range(settings.layers))
        self.level_norm = nn.LayerNorm(width)
        self.norm = nn.LayerNorm(width)

    def encode(self, image: ImageFeatures) -> tuple[list[Tensor], Tensor]:
        """The encoder's input and each layer's output [P, R + 1, W], and their padding mask."""
        regions = torch.cat([self.to_region(image.regions), self.to_picture(image.pooled)[:, None]], dim=1)
        levels = [self.dropout(regions)]
        padding = F.pad(padding_mask(image), (0, 1))
        for layer in self.encoder:
            levels.append(layer(levels[-1], padding))
        return levels, padding

    def start(self, image: ImageFeatures) -> State:
        levels, padding = self.encode(image)
        heads = self.settings.heads
        levels = [self.level_norm(level) for level in levels[-self.levels :]]
        projections = [layer.get_submodule("key_value") for layer in self.decoder]
        keys_values = [
            part for project in projections for level in levels for part in split_heads(project(level), 2, heads)
        ]
        empty = keys_values[0].new_zeros(len(padding), 2, heads, 0, self.settings.width // heads)
        return State((levels[-1], padding, *keys_values), (empty,) * len(self.decoder))

    def run(self, state: State, words: Tensor, packing: Packing) -> tuple[Hidden, State, Tensor]:
        _, padding, *keys_values = state.image
        memory = []
        each = self.tensors_per_layer
        words = self.dropout(packing.pack(words + sinusoids(state.memory[0].shape[3], words)))
        for number, layer in enumerate(self.decoder):
            assert isinstance(layer, DecoderLayer)
            words, cache = layer.self_attention(words, state.memory[number], packing)
            words, attention = layer.cross_attention(
                words, keys_values[number * each : (number + 1) * each], padding, packing
            )
            memory.append(cache)
        on_regions = F.normalize(attention[..., : -self.unmapped], p=1, dim=-1)
        return (self.norm(words),), State(state.image, tuple(memory)), on_regions

    def predict(self, outputs: Hidden) -> Tensor:
        return self.word_log_probs(outputs[0])
