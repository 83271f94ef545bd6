"""Generators with a global pathway for the whole image and a local one for each box: GAWWN and OP-GAN."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.corpus.extras.types import Extras, Region
from mirrorlab.t2i.conditional.base import Brief, Directed, Prompt, unit
from mirrorlab.t2i.conditional.discriminators import ObjectJudge
from mirrorlab.t2i.conditional.layout import Layout, crop, fill, layout_of, paste
from mirrorlab.t2i.generators.base import CONDITIONING, Generated, conditioning, doublings
from mirrorlab.t2i.generators.stacked import FirstStage, StackedGenerator, stage_sides
from mirrorlab.t2i.layers import UpBlock, conv3x3, joined, rectified
from mirrorlab.t2i.settings import GeneratorSettings

PLAN = 16  # side of the map from which a layout's code is made
LEAST_BOX = 0.1  # around a single keypoint


class LayoutCode(nn.Sequential):
    """A map [B, C, PLAN, PLAN] of what is where, as one vector."""

    def __init__(self, channels: int, width: int) -> None:
        halvings = [nn.Conv2d(channels, 16, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(16, 16, 4, 2, 1), nn.LeakyReLU(0.2)]
        super().__init__(*halvings, nn.Flatten(), nn.Linear(PLAN**2, width))


@dataclass(frozen=True)
class Pose:
    layout: Layout  # of one object, labelled with the caption
    points: Tensor  # [B, P, 2]
    visible: Tensor  # [B, P]

    def maps(self, size: int) -> Tensor:
        """[B, 1 + P, size, size]: the box, then a spot for each keypoint."""
        centres = (torch.arange(size, device=self.points.device) + 0.5) / size
        across, down = (-((self.points[..., None] - centres) * PLAN).square() / 2).exp().unbind(dim=2)
        spots = down[..., None] * across[..., None, :] * self.visible[..., None, None]
        return torch.cat([fill(self.layout.present[..., None].float(), self.layout, size), spots], dim=1)


def _around(points: Sequence[tuple[str, float, float]]) -> Region:
    _, across, down = zip(*points, strict=True)
    (left, right), (top, bottom) = (
        (min(min(line), mean - LEAST_BOX / 2), max(max(line), mean + LEAST_BOX / 2))
        for line, mean in ((across, sum(across) / len(across)), (down, sum(down) / len(down)))
    )
    return Region("object", (left, top, right, bottom))


class WhatWhere(Directed):
    """Reed et al. 2016. In training a third of the images hide their box, and a third their keypoints."""

    needs = "place"
    judge = ObjectJudge
    reads = Directed.reads | CONDITIONING | {"keypoints", "max_width", "gated", "modulated", "seed_text"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings)
        style = settings.noise + text
        maps = 1 + settings.keypoints
        self.side = size >> (len(settings.widths) - 1)
        up = partial(UpBlock, gated=settings.gated, style=style if settings.modulated else None)
        self.conditioning = conditioning(settings, text)
        self.where = LayoutCode(maps + settings.condition, settings.condition)
        self.overall, self.local = (
            FirstStage(settings, side, style, up) for side in (self.side, max(self.side // 2, 8))
        )
        self.merge = rectified(conv3x3(2 * settings.widths[0] + maps, settings.widths[0]), settings.widths[0])
        self.blocks = nn.ModuleList(up(*pair) for pair in pairwise(settings.widths))
        self.to_rgb = conv3x3(settings.widths[-1], 3)

    def _shown(self, extras: Extras) -> Extras:
        """With just one object."""
        objects = extras.largest(1).objects
        points = extras.keypoints
        if not (points or (objects and objects[0].box)):
            raise InputError('This generator needs a "box", such as [0.1, 0.1, 0.5, 0.5], or "keypoints".')
        if self.training and objects and points:
            objects, points = [(objects, points), (objects, ()), ((), points)][int(torch.randint(3, ()))]
        return Extras(objects if objects and objects[0].box else (_around(points),), keypoints=points)

    def prompt(self, brief: Brief) -> Prompt:
        shown = [self._shown(extras) for extras in brief.extras]
        text = brief.read(brief.captions)
        table = torch.zeros(len(shown), self.settings.keypoints, 3)
        for row, extras in enumerate(shown):
            for name, x, y in extras.keypoints:
                if name not in brief.names:
                    raise unknown("keypoint", name, brief.names)
                table[row, brief.names.index(name)] = torch.tensor([x, y, 1])
        layout = replace(layout_of(replace(brief, extras=shown), 1), labels=unit(text.sentence)[:, None])
        table = table.to(text.sentence.device)
        return brief.prompt(Pose(layout, table[..., :2], table[..., 2]), text)

    def draw(self, text: Any, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        pose = text.given
        condition = self.conditioning(text.sentence, noises[0])
        style = torch.cat([latent, unit(text.sentence)], dim=1)
        placed = torch.cat([pose.maps(PLAN), fill(condition.drawn[:, None], pose.layout, PLAN)], dim=1)
        overall = self.overall(text, self.where(placed), style)
        local = paste(self.local(text, condition.drawn, style)[:, None], pose.layout, self.side)
        hidden = self.merge(torch.cat([overall, local, pose.maps(self.side)], dim=1))
        for block in self.blocks:
            hidden = block(hidden, style, text)
        return Generated([self.to_rgb(hidden).tanh()], condition=condition)


class ObjectPathways(Directed, StackedGenerator):
    """Hinz et al. 2020: AttnGAN, with a pathway at every stage that draws each object and puts it in its box."""

    needs = "layout"
    judge = ObjectJudge
    LABEL = 16  # width of a label in the layout's map, and in the later pathways
    reads = StackedGenerator.reads | {"objects"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        style = settings.noise + text
        self.sides = stage_sides(settings, size)
        up = partial(UpBlock, gated=settings.gated, style=style if settings.modulated else None)
        self.to_label = nn.Linear(text, self.LABEL)
        self.where = LayoutCode(self.LABEL, settings.condition)
        self.patch = 4 << max(doublings(self.sides[0]) - 1, 1)
        self.first_objects = FirstStage(settings, self.patch, style, up)
        self.later_objects = nn.ModuleList(
            up(inputs + self.LABEL, outputs) for inputs, outputs in pairwise(settings.widths)
        )
        self.merges = nn.ModuleList(rectified(nn.Conv2d(2 * w, w, 1, bias=False), w) for w in settings.widths)

    def prompt(self, brief: Brief) -> Prompt:
        return brief.prompt(layout_of(brief, self.settings.objects))

    def draw(self, text: Any, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        layout = text.given
        condition = self.conditioning(text.sentence, noises[0])
        style = self.style(text, latent)
        labels = self.to_label(layout.labels)
        owner = layout.present.nonzero()[:, 0]
        own_style = torch.cat([latent[owner], layout.labels[layout.present]], dim=1)

        def merged(stage: int, overall: Tensor, objects: Tensor) -> Tensor:
            return self.merges[stage](torch.cat([overall, paste(layout.spread(objects), layout, self.sides[stage])], 1))

        overall = self.first(text, condition.drawn + self.where(fill(labels, layout, PLAN)), style)
        hidden = [merged(0, overall, self.first_objects(text, condition.drawn[owner], own_style))]
        attention = []
        for number, (stage, pathway) in enumerate(zip(self.later, self.later_objects, strict=True)):
            overall, looked = stage(hidden[-1], text, condition.drawn, style)
            objects = joined(crop(hidden[-1], layout, self.patch << number), labels[layout.present])
            hidden.append(merged(number + 1, overall, pathway(objects, own_style, text)))
            attention += [] if looked is None else [looked]
        return Generated(self.images(hidden), attention, condition)
