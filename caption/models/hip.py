"""Hierarchy Parsing (Yao et al. 2019): a Tree-LSTM reads instances within regions within the image, for Up-Down."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import mean_region, padding_mask, projection
from mirrorlab.caption.autoregressive import RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.localisation import batched_iou
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.shared_encoders.image import ImageFeatures

LEAST_OVERLAP = 0.1  # of a region with its parent
OUTSIDE = 20.0  # a cell's logit falls by this for each side of the image that it lies beyond a box


def hierarchy(boxes: Tensor, present: Tensor) -> Tensor:
    """[P, 1 + 2R, 1 + 2R]: 1 where the row is the column's parent. The nodes are the image, regions and instances.

    A region's parent is the larger region that it overlaps most, or else the image.
    """
    count = boxes.shape[1]
    rank = (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    overlaps = batched_iou(boxes, boxes) * (rank[:, None] < rank[..., None]) * present[:, None]
    of_regions = F.pad(overlaps, (1, 0), value=LEAST_OVERLAP).argmax(dim=2)
    of_instances = torch.arange(1, count + 1, device=boxes.device).expand_as(of_regions)
    parents = F.one_hot(torch.cat([of_regions, of_instances], dim=1), 1 + 2 * count) * present.repeat(1, 2)[..., None]
    return F.pad(parents.mT, (1, 0))


class TreeLstm(nn.Module):
    """The Child-Sum Tree-LSTM (Tai et al. 2015), with a forget gate for each child."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_input = nn.Linear(width, 4 * width)
        self.of_children = nn.Linear(width, 3 * width, bias=False)
        self.of_child = nn.Linear(width, width, bias=False)

    def forward(self, nodes: Tensor, tree: Tensor) -> Tensor:
        """[P, M, width]. All nodes advance together, so after k rounds those within k - 1 of the leaves are final."""
        inputs, forgetting = self.of_input(nodes).tensor_split([3 * nodes.shape[-1]], dim=-1)
        tree = tree.to(inputs.dtype)
        forgetting = tree.mT @ forgetting  # each node gets its parent's
        hidden = cell = torch.zeros_like(forgetting)
        unfinished = torch.ones_like(forgetting[..., :1])
        while unfinished.any():
            input_gate, output_gate, update = (inputs + self.of_children(tree @ hidden)).chunk(3, dim=-1)
            kept = (forgetting + self.of_child(hidden)).sigmoid() * cell
            cell = input_gate.sigmoid() * update.tanh() + tree @ kept
            hidden = output_gate.sigmoid() * cell.tanh()
            unfinished = tree @ unfinished
        return hidden


@register_captioner("hip")
class HierarchyParsing(UpDown):
    """A region's instance is its foreground: the detector's cells under a learned soft mask within the box."""

    needs_boxes = True
    needs_cells = True

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        assert spec.probe.cells is not None
        width = settings.width
        self.to_cell = projection(spec.probe.cells, width)
        self.to_mask = nn.Linear(width, width, bias=False)
        self.to_root = nn.Linear(2 * width, width)
        self.tree = TreeLstm(width)
        self.to_levels = nn.Linear(3 * width, width)

    def _instances(self, regions: Tensor, cells: Tensor, boxes: Tensor) -> Tensor:
        side = math.isqrt(cells.shape[1])
        line = (torch.arange(side, device=cells.device) + 0.5) / side
        centres = torch.cartesian_prod(line, line).flip(-1)
        beyond = (boxes[:, :, None, :2] - centres).maximum(centres - boxes[:, :, None, 2:]).relu().sum(dim=-1)
        return (self.to_mask(regions) @ cells.mT * cells.shape[-1] ** -0.5 - OUTSIDE * beyond).softmax(dim=-1) @ cells

    def start(self, image: ImageFeatures) -> State:
        assert image.boxes is not None and image.cells is not None
        padding = padding_mask(image)
        regions = self.to_region(image.regions)
        instances = self._instances(regions, self.to_cell(image.cells), image.boxes)
        means = torch.cat([mean_region(regions, padding), mean_region(instances, padding)], dim=-1)
        nodes = torch.cat([self.to_root(means)[:, None], regions, instances], dim=1)
        refined = self.tree(nodes, hierarchy(image.boxes, padding == 0))
        levels = self.to_levels(torch.cat([refined[:, 1 : 1 + regions.shape[1]], regions, instances], dim=-1))
        visual, memory = self.start_on(levels, padding)
        return State((*visual[:3], self.to_levels(torch.cat([refined[:, 0], means], dim=-1))), memory)
