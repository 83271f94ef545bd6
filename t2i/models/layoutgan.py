"""LayoutGAN (Li et al. 2019): self-attention turns random boxes into a layout, which is judged by its wireframes.

It trains in the `layout` stage. OP-GAN then learns from the true boxes to generate the image of a layout.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.batches import Batch, Text
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs
from mirrorlab.t2i.base.generator import register_generator
from mirrorlab.t2i.base.layout import Layout, WithObjects, layout_of, wireframes
from mirrorlab.t2i.base.stages import PreStage, RunData, Uncaptioned
from mirrorlab.t2i.models.opgan import OPGANGenerator
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.devices import laid_out
from mirrorlab.training.distributed import drawn
from mirrorlab.training.job import Components, Job, Phase
from mirrorlab.training.randomness import steps_per_epoch

RELATION_MODULES = 3
SIDE = 8  # of the wireframe image; a finer one gives gradient only to boxes that are nearly right
CLASSES = 4  # its channels, among which each label is shared out
LEAST_SIDE = 0.04
PENALTY = 0.01  # of the discriminator's gradient; without it the boxes shrink to points
DISCRIMINATOR_RATE = 6  # times the generator's


class BoxGenerator(nn.Module):
    def __init__(self, text: int, width: int) -> None:
        super().__init__()
        self.to_label = nn.Linear(text, width)
        self.encoder = nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, width))
        relation = partial(nn.TransformerEncoderLayer, width, 4, 2 * width, 0.0, batch_first=True, norm_first=True)
        self.relations = nn.ModuleList(relation() for _ in range(RELATION_MODULES))
        self.decoder = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4))

    def forward(self, layout: Layout, noise: Tensor) -> Tensor:
        """Boxes [B, K, 4] within the image, from random ones: `noise` [B, K, 4] holds their places and sides."""
        elements = 0.05 * self.to_label(layout.labels) + self.encoder(noise)
        for relation in self.relations:
            elements = relation(elements, src_key_padding_mask=~layout.present)
        places, sides = self.decoder(elements).float().chunk(2, dim=-1)
        sides = LEAST_SIDE + (1 - LEAST_SIDE) * (sides - 1).sigmoid()
        starts = (places + noise[..., :2]).sigmoid() * (1 - sides)
        return torch.cat([starts, starts + sides], dim=-1)


class WireframeDiscriminator(nn.Module):
    """Logits [B, 1], from a differentiable drawing of the boxes."""

    def __init__(self, text: int) -> None:
        super().__init__()
        self.to_class = nn.Linear(text, CLASSES)
        halvings = nn.Conv2d(CLASSES, 32, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2)
        dense = nn.Flatten(), nn.Linear(4 * SIDE**2, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1)
        self.network = nn.Sequential(*halvings, *dense)

    def forward(self, layout: Layout, boxes: Tensor) -> Tensor:
        classes = self.to_class(0.4 * layout.labels).sigmoid() * layout.present[..., None]
        return self.network(laid_out((wireframes(boxes, SIDE)[:, :, None] * classes[..., None, None]).amax(dim=1)))


class LayoutGAN(nn.Module):
    def __init__(self, text: int, width: int) -> None:
        super().__init__()
        self.generator = BoxGenerator(text, width)
        self.discriminator = WireframeDiscriminator(text)

    def placed(self, layout: Layout, noise: Tensor) -> Layout:
        """With a box for each object that has none. `noise` is [B, at least K, 4]."""
        boxes = self.generator(layout, noise[:, : layout.present.shape[1]])
        return replace(layout, boxes=torch.where(layout.boxed[..., None], layout.boxes, boxes))

    def d_loss(self, layout: Layout, generated: Tensor) -> Tensor:
        boxes = [one.detach().requires_grad_() for one in (layout.boxes, generated)]
        real, fake = (self.discriminator(layout, one) for one in boxes)
        gradients = torch.cat(torch.autograd.grad((real + fake).sum(), boxes, create_graph=True))
        return (F.softplus(-real) + F.softplus(fake)).mean() + PENALTY * gradients.square().sum(dim=(1, 2)).mean()

    def g_loss(self, layout: Layout, generated: Tensor) -> Tensor:
        return -self.discriminator(layout, generated).mean()


def overlap(layout: Layout, boxes: Tensor) -> float:
    """The paper's overlap index: the mean share of an image in which two boxes meet."""
    corners = boxes * layout.present[..., None]
    starts, ends = corners[..., :2], corners[..., 2:]
    shared = ends[:, None].minimum(ends[:, :, None]) - starts[:, None].maximum(starts[:, :, None])
    return shared.relu().prod(dim=-1).triu(1).sum(dim=(1, 2)).mean().item()


def layout_job(run: RunData, gan: GanSettings, uncaptioned: Callable[[], Uncaptioned]) -> Job:
    settings = gan.layout
    most = WithObjects.of(gan.generator).objects
    train = run.pairs("train")
    encoder = run.components.trained("text_encoder")
    model = run.components.to_train("layout_gan")

    def generated(model: LayoutGAN, batch: Batch, split: str) -> tuple[Layout, Tensor]:
        extras = [run.pairs(split).examples[row].extras for row in batch.rows]
        encode = partial(Text.encode, vocabulary=train.vocabulary, max_words=train.max_words, device=train.device)
        with torch.no_grad():
            layout = layout_of(PromptInputs((), extras, lambda labels: encoder(encode(labels)), ()), most)
        noise = drawn(lambda rows: torch.randn(rows, most, 4, device=train.device), len(extras))
        return layout, model.generator(layout, noise[:, : layout.present.shape[1]])

    def validate(networks: Components) -> dict[str, float]:
        found = [generated(networks["layout_gan"], batch, "val") for batch in run.validation_batches()]
        return {
            "overlap": fmean(overlap(layout, boxes) for layout, boxes in found),
            "real_overlap": fmean(overlap(layout, layout.boxes) for layout, _ in found),
        }

    faster = settings.optimiser.model_copy(update={"rate": DISCRIMINATOR_RATE * settings.optimiser.rate})
    return Job(
        {"layout_gan": model},
        [
            Phase("d", ["layout_gan.discriminator"], {"wireframe": (1.0, lambda step: model.d_loss(*step))}, faster),
            Phase(
                "g",
                ["layout_gan.generator"],
                {"wireframe": (1.0, lambda step: model.g_loss(*step))},
                settings.optimiser,
            ),
        ],
        lambda step: generated(model, run.batch_at("layout", train, settings.batch, step), "train"),
        steps_per_epoch(len(train), settings.batch),
        ema=["layout_gan"],
        validate=validate,
    )


def _layout_gan(settings: GanSettings, vocabulary: Vocabulary, part: Callable[[str], Any], text: int) -> LayoutGAN:
    return LayoutGAN(text, 4 * -(-settings.layout.width // 4))  # a multiple of the attention heads


@register_generator("layoutgan")
class LayoutGANGenerator(OPGANGenerator):
    needs = "labels"
    pre_stages = (PreStage("layout", "layout_gan", _layout_gan, layout_job),)

    def prompt(self, inputs: PromptInputs) -> Prompt[Layout]:
        return inputs.prompt(layout_of(inputs, self.settings.objects, needs_boxes=False))
