"""sg2im (Johnson et al. 2018): graph convolutions, a box and a mask for each object, and cascaded refinement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import ConditionalGenerator, Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.layout import Layout, MaskNetwork, WithObjects, fill, layout_of, mean_over
from mirrorlab.t2i.layers import conv3x3, joined
from mirrorlab.t2i.models.objects import ObjectDiscriminator
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.training.settings import Width

LAYERS = 3


@dataclass(frozen=True)
class Graph:
    layout: Layout
    predicates: Tensor  # [B, E, D]
    ends: Tensor  # [B, E, subject and object, K]; one-hot, and zero at padding
    real: Tensor | None = None  # in training, the images


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class GraphConvolution(nn.Module):
    """Each triple makes a new predicate and a message for both its objects, which average their messages."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_triple = _perceptron(3 * width, 2 * width, 3 * width)
        self.of_object = _perceptron(*[width] * 3)

    def forward(self, objects: Tensor, predicates: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        triples = torch.cat([torch.einsum("besk,bkc->besc", ends, objects), predicates[:, :, None]], dim=2)
        made = self.of_triple(triples.flatten(2)).view(triples.shape)
        messages = torch.einsum("besk,besc->bkc", ends, made[:, :, :2]) / ends.sum(dim=(1, 2)).clamp(min=1)[..., None]
        return objects + self.of_object(messages), predicates + made[:, :, 2]


def _refinement(inputs: int, outputs: int) -> nn.Sequential:
    layers = ((conv3x3(n, outputs), BatchNorm(outputs), nn.LeakyReLU(0.2, inplace=True)) for n in (inputs, outputs))
    return nn.Sequential(*(part for layer in layers for part in layer))


@register_generator("scene-graph")
class Sg2ImGenerator(ConditionalGenerator[Graph]):
    """Boxes and masks are predicted wherever none are given. In training the true ones make the layout."""

    needs = "graph"
    conditions = 0
    own_losses: ClassVar[tuple[str, ...]] = ("boxes", "masks")
    extra_discriminator = ObjectDiscriminator

    class Options(WithObjects):
        condition: Width = 100  # of an object's vector

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        width = settings.condition
        last_width = settings.widths[-1]
        self.size = size
        self.to_object = nn.Linear(text, width)
        self.to_predicate = nn.Linear(text, width)
        self.graph = nn.ModuleList(GraphConvolution(width) for _ in range(LAYERS))
        self.to_box = _perceptron(width, 2 * width, 4)
        self.shapes = MaskNetwork(width, settings.widths[0])
        self.to_layout = nn.Linear(width, last_width)
        widths = (settings.noise, *settings.widths)
        self.cascade = nn.ModuleList(_refinement(inputs + last_width, outputs) for inputs, outputs in pairwise(widths))
        self.to_rgb = nn.Conv2d(last_width, 3, 1)

    def prompt(self, inputs: PromptInputs) -> Prompt[Graph]:
        layout = layout_of(inputs, self.settings.objects, needs_boxes=False, with_masks=True)
        listed = [extras.largest(self.settings.objects).relations for extras in inputs.extras]
        predicates = inputs.vectors([[how for _, how, _ in relations] for relations in listed])
        ends = torch.zeros(*predicates.shape[:2], 2, layout.present.shape[1])
        for row, relations in enumerate(listed):
            for number, (first, _, second) in enumerate(relations):
                ends[row, number, 0, first] = ends[row, number, 1, second] = 1
        return inputs.prompt(Graph(layout, predicates, ends.to(predicates.device), inputs.real))

    def object_vectors(self, graph: Graph) -> Tensor:
        """[B, K, condition], after the graph convolutions."""
        objects = self.to_object(graph.layout.labels)
        predicates = self.to_predicate(graph.predicates)
        for layer in self.graph:
            objects, predicates = layer(objects, predicates, graph.ends)
        return objects

    def placed(self, objects: Tensor, layout: Layout) -> tuple[Layout, dict[str, Tensor]]:
        """The layout with predicted boxes where it had none, and their loss where it had."""
        centres, sides = self.to_box(objects).float().sigmoid().chunk(2, dim=-1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)
        losses = {"boxes": mean_over((boxes - layout.boxes).square().mean(dim=-1), layout.boxed)}
        return replace(layout, boxes=torch.where(layout.boxed[..., None], layout.boxes, boxes.detach())), losses

    def refined(self, plan: Tensor, latent: Tensor) -> Tensor:
        """The cascaded refinement network: images of a layout's map [B, C, size, size]."""
        hidden = None
        for number, module in enumerate(self.cascade, 1):
            pooled = F.avg_pool2d(plan, 1 << (len(self.cascade) - number))
            if hidden is None:
                hidden = module(joined(pooled, latent))
            else:
                hidden = module(torch.cat([pooled, F.interpolate(hidden, scale_factor=2)], dim=1))
        return self.to_rgb(hidden).tanh()

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        graph = self.extra(text)
        objects = self.object_vectors(graph)
        layout, losses = self.placed(objects, graph.layout)
        layout, losses["masks"] = self.shapes(objects, layout)
        return Generated([self.refined(fill(self.to_layout(objects), layout, self.size), latent)], losses=losses)
