"""ASG2Caption (Chen et al. 2020): it names just the objects, attributes and relations of an abstract scene graph."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.abstract_graph import ATTRIBUTE, NO_NODE, NODES, RELATION
from mirrorlab.caption.attention import AdditiveAttention, mean_region, per_caption, zero_state
from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.localisation import CELLS, as_grid, sampled_boxes
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.shared_encoders.image import ImageFeatures

LAYERS = 2
EDGE_KINDS = 6


def edges_of(nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Both are [..., to, from]: the six kinds of edge [P, 6, M, M], and the graph along which attention flows.

    That leads from an object to its attributes and back, and from a subject through its relation to its object.
    """
    roles, _, first, second = nodes[..., 4:].long().unbind(dim=-1)
    first, second = (F.one_hot(end, NODES).float() for end in (first, second))
    to_attribute = first * (roles == ATTRIBUTE)[..., None]
    to_relation = first * (roles == RELATION)[..., None]
    to_object = (second * (roles == RELATION)[..., None]).mT
    edges = torch.stack([way for one in (to_attribute, to_relation, to_object) for way in (one, one.mT)], dim=1)
    flow = to_attribute + to_attribute.mT + to_relation + to_object
    flow = flow + torch.diag_embed(flow.sum(dim=1) == 0)  # it stays at a node that leads nowhere
    return F.normalize(edges, p=1, dim=-1), F.normalize(flow, p=1, dim=1)


class RelationalGraphConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.neighbours = nn.Linear(EDGE_KINDS * width, width, bias=False)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return (self.own(nodes) + self.neighbours((edges @ nodes[:, None]).transpose(1, 2).flatten(2))).relu()


@register_captioner("asg2caption")
class Asg2Caption(DeepOutputCaptioner):
    """Its memory holds both LSTMs, the last attention [N, M], and the nodes [N, M, width] as it has rewritten them."""

    needs = "abstract graph"
    needs_whole_grid = True
    always_centre = True  # boxes are shares of the central square
    no_redescription = f"it needs {NEEDS[needs].what} beside the image"

    @classmethod
    def check(cls, caption: RecurrentOptions) -> None:
        if caption.captions > 1:
            raise InputError(
                f"The {caption.model!r} captioner reads one graph for each image of a batch. Set caption.captions=1."
            )

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_grid = nn.Sequential(nn.Linear(spec.probe.regions.shape[-1], width // 2), nn.ReLU())
        self.to_node = nn.Sequential(nn.Linear(CELLS**2 * (width // 2) + 4, width), nn.LayerNorm(width))
        self.role = nn.Embedding(4, width)
        self.order = nn.Embedding(NODES, width, padding_idx=0)
        self.graph = nn.ModuleList(RelationalGraphConvolution(width) for _ in range(LAYERS))
        self.to_whole = nn.Linear(spec.probe.pooled.shape[-1] + width, width)
        self.top_down = nn.LSTMCell(hidden + 2 * width, hidden)
        self.language = nn.LSTMCell(width + hidden, hidden)
        self.attend = AdditiveAttention(width, hidden)
        self.address = nn.Sequential(nn.Linear(hidden + width, hidden), nn.ReLU(), nn.Linear(hidden, 4))
        self.sentinel = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 1), nn.Sigmoid())
        self.rewrite = nn.Sequential(nn.Linear(hidden + width, width), nn.ReLU(), nn.Linear(width, 2 * width))
        self.deep = nn.Linear(hidden, width)

    def start(self, image: ImageFeatures) -> State:
        assert image.nodes is not None
        boxes = image.nodes[..., :4]
        roles, order = image.nodes[..., 4:6].long().unbind(dim=-1)
        seen = torch.cat([sampled_boxes(as_grid(self.to_grid(image.regions)), boxes), 4 * boxes - 2], dim=-1)
        nodes = self.to_node(seen) * (self.role(roles) + self.order(order))  # role-aware embedding
        edges, flow = edges_of(image.nodes)
        for layer in self.graph:
            nodes = layer(nodes, edges)
        padding = torch.where(roles == NO_NODE, -torch.inf, 0.0)
        whole = self.to_whole(torch.cat([image.pooled, mean_region(nodes, padding)], dim=-1))
        at_first = F.one_hot(torch.zeros_like(roles[:, 0]), NODES).float()
        memory = *2 * zero_state(whole, self.settings.hidden), at_first, nodes
        return State((nodes, padding, whole, flow), memory)

    def _attention(self, state: State, query: Tensor) -> Tensor:
        """[N, M]: a mixture of attention by content, and of the last attention moved by up to two edges."""
        padding, flow = (per_caption(state.image[number], query) for number in (1, 3))
        before, nodes = state.memory[4:]
        by_content = self.attend(self.attend.key(nodes), query, padding).softmax(dim=1)
        address = self.address(torch.cat([query, (before[:, None] @ nodes)[:, 0]], dim=-1))
        once = flow @ before[..., None]
        by_flow = torch.cat([before[..., None], once, flow @ once], dim=-1) @ address[:, 1:, None].softmax(dim=1)
        return torch.lerp(by_flow[..., 0].float(), by_content.float(), address[:, :1].float().sigmoid())

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        nodes = state.memory[5]
        inputs = torch.cat([state.memory[2], per_caption(state.image[2], word), word], dim=-1)
        top_down = self.top_down(inputs, state.memory[:2])
        attention = self._attention(state, top_down[0])
        hidden, cell = self.language(
            torch.cat([(attention[:, None] @ nodes)[:, 0], top_down[0]], -1), state.memory[2:4]
        )
        # What has been said is erased from its node, unless the word was no visual one.
        erase, add = self.rewrite(torch.cat([hidden[:, None].expand(-1, NODES, -1), nodes], dim=-1)).chunk(2, dim=-1)
        nodes = nodes + (attention * self.sentinel(hidden))[..., None] * (add - erase.sigmoid() * nodes)
        return (hidden,), State(state.image, (*top_down, hidden, cell, attention, nodes)), word[:, :0]
