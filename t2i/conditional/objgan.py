"""Obj-GAN's mask and image generators. Where no boxes are given, they come from the planner."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.t2i.conditional.base import Brief, Directed, Prompt
from mirrorlab.t2i.conditional.discriminators import ShapeJudge
from mirrorlab.t2i.conditional.layout import MaskNetwork, fill, layout_of
from mirrorlab.t2i.generators.base import Generated
from mirrorlab.t2i.generators.stacked import StackedGenerator, stage_sides
from mirrorlab.t2i.layers import conv3x3, rectified
from mirrorlab.t2i.settings import GeneratorSettings


class ObjectDriven(Directed, StackedGenerator):
    """Li et al. 2019: at every stage, each object's label picks its words, and both are spread over its mask."""

    needs = "masks"
    own_losses = ("masks",)
    judge = ShapeJudge
    reads = StackedGenerator.reads | {"objects"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.sides = stage_sides(settings, size)
        self.shapes = MaskNetwork(text + settings.noise, 2 * settings.widths[0])
        self.to_query = nn.Linear(text, text)
        self.to_context = nn.ModuleList(nn.Linear(2 * text, width) for width in settings.widths)
        self.merges = nn.ModuleList(rectified(conv3x3(2 * width, width), width) for width in settings.widths)

    def prompt(self, brief: Brief) -> Prompt:
        return brief.prompt(layout_of(brief, self.settings.objects, with_masks=True))

    def draw(self, text: Any, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        labels = text.given.labels
        condition = self.conditioning(text.sentence, noises[0])
        noise = latent[:, None].expand(-1, labels.shape[1], -1)
        (layout, loss) = self.shapes(torch.cat([labels, noise], dim=-1), text.given)
        style = self.style(text, latent)
        picked = F.scaled_dot_product_attention(self.to_query(labels), text.words, text.words, text.mask[:, None])
        context = torch.cat([labels, picked], dim=-1)  # eq. 2 and 3

        def merged(stage: int, overall: Tensor) -> Tensor:
            objects = fill(self.to_context[stage](context), layout, self.sides[stage])
            return self.merges[stage](torch.cat([overall, objects], dim=1))

        hidden = [merged(0, self.first(text, condition.drawn, style))]
        attention = []
        for number, stage in enumerate(self.later, 1):
            overall, looked = stage(hidden[-1], text, condition.drawn, style)
            hidden.append(merged(number, overall))
            attention += [] if looked is None else [looked]
        return Generated(self.images(hidden), attention, condition, {"masks": loss}, layout)
