"""The transformer (Vaswani et al. 2017) over regions, and its Meshed-Memory variant (Cornia et al. 2020)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    gaps_of,
    multi_head,
    over_heads,
    split_heads,
)
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.packing import Places
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, Stepwise
from mirrorlab.shared_encoders.image import ImageFeatures


def feed_forward(settings: CaptionSettings) -> nn.Module:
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
    """With `slots`, learned keys and values stand beside the regions' own: knowledge that no image holds."""

    def __init__(self, settings: CaptionSettings, slots: int) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.slots = slots
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.feed = feed_forward(settings)
        self.dropout = nn.Dropout(settings.dropout)
        if slots:
            self.memory = nn.Parameter(torch.randn(slots, 2 * width) * 0.5)

    def forward(self, regions: Tensor, gaps: Tensor) -> Tensor:
        normed = self.norm(regions)
        offered = self.key_value(normed)
        if self.slots:
            offered = torch.cat([offered, self.memory.to(offered.dtype).expand(len(offered), -1, -1)], dim=1)
        keys, values = split_heads(offered, 2, self.heads)
        attended = multi_head(self.query(normed), keys, values, F.pad(gaps, (0, self.slots))[:, None, None])[0]
        regions = regions + self.dropout(self.out(attended))
        return regions + self.dropout(self.feed(regions))


class DecoderLayer(nn.Module):
    """It reads `levels` outputs of the encoder. Several are weighed by learned gates: the mesh."""

    def __init__(self, settings: CaptionSettings, levels: int) -> None:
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
        self.gates = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(levels if levels > 1 else 0))
        self.feed = feed_forward(settings)
        self.dropout = nn.Dropout(settings.dropout)

    def look_back(self, words: Tensor, earlier: Tensor, places: Places) -> tuple[Tensor, Tensor]:
        """Masked self-attention of packed `words` [n, W]. `earlier` [N, 2, H, t, W / H] holds keys and values."""
        normed = self.own_norm(words)
        new = places.unpack(self.own_key_value(normed)).unflatten(-1, (2, self.heads, -1)).permute(0, 2, 3, 1, 4)
        cache = torch.cat([earlier.to(new.dtype), new], dim=3)
        ahead = new.new_full((new.shape[3], cache.shape[3]), -torch.inf).triu(1 + earlier.shape[3])
        attended = multi_head(places.unpack(self.own_query(normed)), cache[:, 0], cache[:, 1], ahead)[0]
        return words + self.dropout(self.own_out(places.pack(attended))), cache

    def look(self, words: Tensor, seen: Sequence[Tensor], gaps: Tensor, places: Places) -> tuple[Tensor, Tensor]:
        """`seen` holds the keys and the values of each level in turn. Also returns the last level's attention."""
        normed = self.norm(words)
        queries = places.unpack(self.query(normed))
        found = []
        for keys, values in zip(seen[::2], seen[1::2], strict=True):
            attended, weights = multi_head(queries, keys, values, gaps[:, None, None].to(keys.dtype))
            found.append(self.out(places.pack(attended)))
        for level, gate in enumerate(self.gates):  # Meshed-Memory, eq. 6 and 8
            found[level] = found[level] * gate(torch.cat([normed, found[level]], dim=-1)).sigmoid() / len(found) ** 0.5
        words = words + self.dropout(sum(found[1:], found[0]))
        return words + self.dropout(self.feed(words)), over_heads(weights, queries)


class Transformer(Stepwise):
    """The image's pooled vector is one more region, the last; attention maps leave it out."""

    meshed = False
    reads = Stepwise.reads | {"hidden", "heads", "layers", "encoder_layers"}

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        width = settings.width
        slots = settings.slots * self.meshed
        self.to_region = nn.Linear(given.probe.regions.shape[-1], width)
        self.to_picture = nn.Linear(given.probe.pooled.shape[-1], width)
        self.encoder = nn.ModuleList(EncoderLayer(settings, slots) for _ in range(settings.encoder_layers))
        self.levels = settings.encoder_layers if self.meshed else 1
        self.decoder = nn.ModuleList(DecoderLayer(settings, self.levels) for _ in range(settings.layers))
        self.level_norm = nn.LayerNorm(width)
        self.norm = nn.LayerNorm(width)

    def start(self, image: ImageFeatures) -> State:
        regions = torch.cat([self.to_region(image.regions), self.to_picture(image.pooled)[:, None]], dim=1)
        levels = [self.dropout(regions)]
        gaps = F.pad(gaps_of(image), (0, 1))
        heads = self.settings.heads
        for layer in self.encoder:
            levels.append(layer(levels[-1], gaps))
        levels = [self.level_norm(level) for level in levels[-self.levels :]]
        projections = [layer.get_submodule("key_value") for layer in self.decoder]
        seen = [part for project in projections for level in levels for part in split_heads(project(level), 2, heads)]
        nothing = regions.new_zeros(len(regions), 2, heads, 0, regions.shape[-1] // heads)
        return State((levels[-1], gaps, *seen), (nothing,) * len(self.decoder))

    def run(self, state: State, words: Tensor, places: Places) -> tuple[Hidden, State, Tensor]:
        (_, gaps, *seen) = state.image
        memory = []
        each = 2 * self.levels
        words = self.dropout(places.pack(words + sinusoids(state.memory[0].shape[3], words)))
        for number, layer in enumerate(self.decoder):
            assert isinstance(layer, DecoderLayer)
            words, cache = layer.look_back(words, state.memory[number], places)
            words, attention = layer.look(words, seen[number * each : (number + 1) * each], gaps, places)
            memory.append(cache)
        return (self.norm(words),), State(state.image, tuple(memory)), F.normalize(attention[..., :-1], p=1, dim=-1)

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(found[0])


class MeshedMemory(Transformer):
    meshed = True
    reads = Transformer.reads | {"slots"}
