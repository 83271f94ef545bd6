"""Convolutional Image Captioning (Aneja et al. 2018): masked, gated convolutions in place of recurrence."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import mean_over_heads, multi_head, padding_mask, per_caption, projection
from mirrorlab.caption.autoregressive import AutoregressiveCaptioner, Hidden, WordOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.packing import Packing
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import PositiveDepth

KERNEL = 5


class GatedLayer(nn.Module):
    """A convolution over the last words, then attention over the regions, each with a residual connection."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Linear(KERNEL * width, 2 * width)
        self.query = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, words: Tensor, earlier: Tensor, regions: Tensor, padding: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From `words` [N, T, W] and the KERNEL - 1 inputs `earlier`: the output, the latest inputs, and attention."""
        line = torch.cat([earlier, self.dropout(self.norm(words))], dim=1)
        windows = torch.cat([line[:, shift : shift + words.shape[1]] for shift in range(KERNEL)], dim=-1)
        words = words + F.glu(self.convolution(windows))
        attended, weights = multi_head(self.query(words), regions[:, None], regions[:, None], padding[:, None, None])
        return words + self.out(attended), line[:, 1 - KERNEL :], mean_over_heads(weights, words)


@register_captioner("convcap")
class ConvCap(AutoregressiveCaptioner):
    class Options(WordOptions):
        layers: PositiveDepth = 3

    def build_layers(self, settings: Options, spec: CaptionerSpec) -> None:
        width = settings.width
        self.to_region = projection(spec.probe.regions, width)
        self.to_picture = projection(spec.probe.pooled, width)
        self.join = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)
        self.stack = nn.ModuleList(GatedLayer(width, settings.dropout) for _ in range(settings.layers))

    def start(self, image: ImageFeatures) -> State:
        regions = self.to_region(image.regions)
        empty = regions.new_zeros(len(regions), KERNEL - 1, regions.shape[-1])
        return State((regions, padding_mask(image), self.to_picture(image.pooled)), (empty,) * len(self.stack))

    def run(self, state: State, words: Tensor, packing: Packing) -> tuple[Hidden, State, Tensor]:
        regions, padding, image = state.image
        memory = []
        words = self.join(torch.cat([words, per_caption(image, words)[:, None].expand_as(words)], dim=-1))
        for layer, earlier in zip(self.stack, state.memory, strict=True):
            words, latest, attention = layer(words, earlier, regions, padding)
            memory.append(latest)
        return (self.norm(packing.pack(words)),), State(state.image, tuple(memory)), attention
