"""The Dual-Level Collaborative Transformer (Luo et al. 2021): detected regions and a grid attend to each other.

Regions and cells are one sequence of boxes here. Masks decide who sees whom, and each level has layers of its own.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import multi_head, padding_mask, split_heads
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.models.transformer import EncoderLayer, Transformer, TransformerOptions
from mirrorlab.shared_encoders.image import ImageFeatures

FREQUENCIES = 4
SMALLEST = 1e-3  # of a side or a distance, before its logarithm


def cell_boxes(side: int, device: torch.device) -> Tensor:
    """[side side, 4], row by row."""
    corners = torch.cartesian_prod(*[torch.arange(side, device=device)] * 2).flip(1)
    return torch.cat([corners, corners + 1], dim=1) / side


def overlapping(boxes: Tensor) -> Tensor:
    """[P, N, N], of boxes [P, N, 4]."""
    starts_before_end = (boxes[:, :, None, :2] < boxes[:, None, :, 2:]).all(dim=-1)
    return starts_before_end & starts_before_end.mT


def relative_geometry(boxes: Tensor) -> Tensor:
    """[P, N, N, 8 FREQUENCIES]: sinusoids of the log distance and the log ratio of sides (Hu et al. 2018)."""
    centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=SMALLEST)
    distances = ((centres[:, :, None] - centres[:, None]).abs() / sides[:, :, None]).clamp(min=SMALLEST)
    logarithms = torch.cat([distances, sides[:, :, None] / sides[:, None]], dim=-1).log()
    angles = (logarithms[..., None] * 2.0 ** (1 - torch.arange(FREQUENCIES, device=boxes.device))).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class RelationLayer(EncoderLayer):
    """Comprehensive relation attention: absolute places enter queries and keys, and relative ones bias the scores."""

    def attend(self, own: slice, seen: slice, nodes: Tensor, places: Tensor, bias: Tensor) -> Tensor:
        """The `own` nodes of [P, N, W], after reading the `seen` ones. `bias` is [P, heads, N, N]."""
        normed = self.norm(nodes)
        keys, values = self.key_value(normed[:, seen]).chunk(2, dim=-1)
        keys, values = split_heads(torch.cat([keys + places[:, seen], values], dim=-1), 2, self.heads)
        attended, _ = multi_head(self.query(normed[:, own]) + places[:, own], keys, values, bias[:, :, own, seen])
        result = nodes[:, own] + self.dropout(self.out(attended))
        return result + self.dropout(self.feed(result))


class DualLevelLayer(nn.Module):
    """Dual-way self-attention within each level; then cross-attention between a region and the cells it covers."""

    def __init__(self, settings: TransformerOptions) -> None:
        super().__init__()
        self.within = nn.ModuleList(RelationLayer(settings) for _ in range(2))
        self.across = nn.ModuleList(RelationLayer(settings) for _ in range(2))

    def forward(self, nodes: Tensor, regions: int, places: Tensor, bias: Tensor, aligned_bias: Tensor) -> Tensor:
        levels = slice(None, regions), slice(regions, None)
        for layers, across in ((self.within, False), (self.across, True)):
            parts = []
            for layer, level in zip(layers, levels, strict=True):
                assert isinstance(layer, RelationLayer)
                seen, own_bias = (slice(None), aligned_bias) if across else (level, bias)
                parts.append(layer.attend(level, seen, nodes, places, own_bias))
            nodes = torch.cat(parts, dim=1)
        return nodes


@register_captioner("dlct")
class DualLevelTransformer(Transformer):
    encoder_layer = DualLevelLayer
    needs_boxes = True
    needs_cells = True

    def build_layers(self, settings: TransformerOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        assert spec.probe.cells is not None
        self.unmapped += spec.probe.cells.shape[1]
        self.to_cell = nn.Linear(spec.probe.cells.shape[-1], settings.width)
        self.to_place = nn.Linear(4, settings.width)
        self.to_bias = nn.Linear(8 * FREQUENCIES, settings.heads)

    def encode(self, image: ImageFeatures) -> tuple[list[Tensor], Tensor]:
        assert image.boxes is not None and image.cells is not None
        count, regions = image.boxes.shape[:2]
        grid = cell_boxes(math.isqrt(image.cells.shape[1]), image.boxes.device)
        boxes = torch.cat([image.boxes, grid.expand(count, -1, -1)], dim=1)
        places = self.to_place(4 * boxes - 2)
        nodes = self.dropout(torch.cat([self.to_region(image.regions), self.to_cell(image.cells)], dim=1))
        padding = F.pad(padding_mask(image), (0, len(grid)))
        bias = F.logsigmoid(self.to_bias(relative_geometry(boxes))).movedim(-1, 1)
        is_cell = torch.arange(boxes.shape[1], device=boxes.device) >= regions
        aligned = overlapping(boxes) & (is_cell[:, None] != is_cell) & (padding == 0)[:, None]
        aligned |= torch.eye(len(is_cell), dtype=torch.bool, device=boxes.device)
        biases = bias + padding[:, None, None], bias.masked_fill(~aligned[:, None], -torch.inf)
        for layer in self.encoder:
            nodes = layer(nodes, regions, places, *biases)
        # The decoder also reads the places. Attention maps show the regions alone.
        return [torch.cat([nodes + places, self.to_picture(image.pooled)[:, None]], dim=1)], F.pad(padding, (0, 1))
