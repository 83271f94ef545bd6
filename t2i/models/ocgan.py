"""OC-GAN (Sylvain et al. 2021): LostGAN that also sees the boxes' edges, under a scene-graph similarity loss."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.layout import Layout, layout_of, wireframes
from mirrorlab.t2i.base.spatial import Modulation
from mirrorlab.t2i.losses.base import d_loss, g_loss
from mirrorlab.t2i.models.lostgan import IslaModulation, LostGenerator, Plan
from mirrorlab.t2i.models.objects import ObjectDiscriminator
from mirrorlab.t2i.models.sg2im import GraphConvolution
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep

RELATIONS = 6
REGIONS = 4  # the side of the grid that the graph's objects attend to
GAMMAS = (5.0, 5.0, 10.0)


def spatial_relations(boxes: Tensor) -> Tensor:
    """[B, K, K]: left of, right of, above, below, inside or surrounding, as `corpus.extras.types.relation_of`."""
    first, second = boxes[:, :, None], boxes[:, None]
    across, down = (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]).unbind(dim=-1)
    classes = torch.where(across.abs() >= down.abs(), (across > 0).long(), 2 + (down > 0))
    inside = ((first[..., :2] >= second[..., :2]) & (first[..., 2:] <= second[..., 2:])).all(dim=-1)
    return classes.masked_fill(inside, 4).masked_fill(inside.mT, 5)


class SceneGraphSimilarity(nn.Module):
    """DAMSM with a layout's scene graph for a caption: its objects are the words, and their mean the sentence."""

    def __init__(self, text: int, width: int) -> None:
        super().__init__()
        self.to_object = nn.Linear(text, width)
        self.predicates = nn.Embedding(RELATIONS, width)
        self.graph = GraphConvolution(width)
        halvings = [(nn.Conv2d(inputs, width, 4, 2, 1), nn.LeakyReLU(0.2)) for inputs in (3, width, width)]
        self.encoder = nn.Sequential(*(layer for pair in halvings for layer in pair))
        self.places = nn.Parameter(0.1 * torch.randn(REGIONS**2, width))
        self.similarity = Damsm(ImageFeatures([], self.places[None], self.places[:1]), width, GAMMAS)

    def _of_graph(self, layout: Layout) -> TextFeatures:
        count = layout.present.shape[1]
        each = torch.eye(count, device=layout.boxes.device)
        linked = (layout.present[:, :, None] & layout.present[:, None] & (each == 0)).flatten(1)
        ends = torch.stack([each.repeat_interleave(count, dim=0), each.repeat(count, 1)], dim=1)
        predicates = self.predicates(spatial_relations(layout.boxes).flatten(1))
        objects, _ = self.graph(self.to_object(layout.labels), predicates, ends * linked[..., None, None])
        return TextFeatures((objects * layout.present[..., None]).sum(dim=1), objects, layout.present)

    def forward(self, images: Tensor, layout: Layout) -> Tensor:
        """The loss of matching each image with its own graph among the batch's, by objects and as a whole."""
        small = F.interpolate(images, 8 * REGIONS, mode="area")
        regions = (self.encoder(small).flatten(2).mT + self.places).relu()
        image, graph = ImageFeatures([], regions, regions.mean(dim=1)), self._of_graph(layout)
        scores = self.similarity.word_scores(image, graph), self.similarity.sentence_scores(image, graph)
        logits = GAMMAS[2] * torch.stack(scores).float()
        return -(logits.log_softmax(dim=1) + logits.log_softmax(dim=2)).diagonal(dim1=1, dim2=2).mean()


class WithSimilarity(ObjectDiscriminator):
    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.sgsm = SceneGraphSimilarity(text, settings.discriminator.width)


class BoundaryModulation(nn.Module):
    """The edges of the boxes keep two overlapping objects of one class apart."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.of_objects = IslaModulation(width, channels)
        self.of_edges = nn.Conv2d(1, 2 * channels, 3, padding=1, bias=False)

    def forward(self, plan: Plan) -> Tensor:
        edges = wireframes(plan.layout.boxes, plan.weights.shape[-1]) * plan.layout.present[..., None, None]
        return self.of_objects(plan) + self.of_edges(edges.amax(dim=1, keepdim=True))


@register_generator("oc-gan")
class OCGANGenerator(LostGenerator[Layout]):
    extra_discriminator = WithSimilarity

    def modulation(self, width: int) -> Modulation:
        return partial(BoundaryModulation, width)

    def prompt(self, inputs: PromptInputs) -> Prompt[Layout]:
        return inputs.prompt(layout_of(inputs, self.settings.objects))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        return self.draw(self.extra(text), self.extra(text).labels, latent)


def _similarity_loss(step: GanStep, images: Tensor) -> Tensor:
    judge = step.networks.discriminator.judge
    assert isinstance(judge, WithSimilarity) and isinstance(step.text, Prompt)
    return judge.sgsm(images, step.text.extra)


@d_loss("graph_similarity", only_for=OCGANGenerator)
def d_graph_similarity(step: GanStep) -> Tensor:
    """The module learns from real images only."""
    return _similarity_loss(step, step.batch.images)


@g_loss("graph_similarity", only_for=OCGANGenerator, trained_by="graph_similarity")
def g_graph_similarity(step: GanStep) -> Tensor:
    return _similarity_loss(step, step.generated.images[-1])
