"""GCN-LSTM (Yao et al. 2018): a graph convolution over the regions' spatial relations, and then top-down attention."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import padding_mask, projection
from mirrorlab.caption.autoregressive import RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.shared_encoders.image import ImageFeatures

NONE = 0
INSIDE = 1
COVER = 2
OVERLAP = 3
FIRST_DIRECTION = 4
CLASSES = 12
FAR = 0.5  # of the image's diagonal


def spatial_graph(boxes: Tensor, present: Tensor) -> Tensor:
    """[P, R, R]: the class of the edge from each box to each other (section 3.2)."""
    first = boxes[:, :, None]
    second = boxes[:, None]
    across, down = ((second[..., :2] + second[..., 2:] - first[..., :2] - first[..., 2:]) / 2).unbind(dim=-1)
    classes = FIRST_DIRECTION + (torch.atan2(-down, across) / (math.pi / 4)).floor().long() % 8
    classes = classes.masked_fill(torch.hypot(across, down) > FAR * 2**0.5, NONE)
    shared = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).relu().prod(dim=-1)
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1)
    holds = ((first[..., :2] <= second[..., :2]) & (first[..., 2:] >= second[..., 2:])).all(dim=-1)
    classes = classes.masked_fill(3 * shared > areas[:, :, None] + areas[:, None], OVERLAP)  # IoU above a half
    classes = classes.masked_fill(holds.mT, COVER).masked_fill(holds, INSIDE)
    others = ~torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
    return classes * (present[:, :, None] & present[:, None] & others)


class GatedGraphConvolution(nn.Module):
    """Equations 2 and 3: a weight for each direction of an edge, a bias for each label, and a gate on every edge."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.directions = nn.ModuleList(nn.Linear(width, width + 1, bias=False) for _ in range(2))
        self.labels = nn.ModuleList(nn.Embedding(CLASSES, width + 1) for _ in range(2))

    def forward(self, regions: Tensor, graph: Tensor) -> Tensor:
        aggregated = self.own(regions)
        for weight, bias, edges in zip(self.directions, self.labels, (graph, graph.mT), strict=True):
            # The last column of both is the gate's.
            messages = weight(regions)
            table = bias.get_parameter("weight")
            gates = (messages[:, None, :, -1] + table[edges, -1]).sigmoid() * (edges != NONE)  # [P, R, R]
            by_label = (gates[..., None] * F.one_hot(edges, CLASSES)).sum(dim=2)
            aggregated = aggregated + gates @ messages[..., :-1] + by_label @ table[:, :-1]
        return aggregated.relu()


@register_captioner("gcn-lstm")
class GcnLstm(UpDown):
    needs = "relations"
    needs_boxes = True

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        self.to_node = projection(spec.probe.regions, settings.width)
        self.graph = GatedGraphConvolution(settings.width)
        del self.to_region

    def start(self, image: ImageFeatures) -> State:
        assert image.boxes is not None
        present = torch.ones_like(image.boxes[..., 0], dtype=torch.bool) if image.mask is None else image.mask
        regions = self.graph(self.to_node(image.regions), spatial_graph(image.boxes, present))
        return self.start_on(regions, padding_mask(image))
