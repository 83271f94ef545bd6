"""GAWWN (Reed et al. 2016): a global pathway draws the whole image, and a local one the object in its box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.corpus.extras.types import Extras, Region
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import ConditionalGenerator, Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, conditioning, register_generator
from mirrorlab.t2i.base.layout import LAYOUT_SIDE, Layout, LayoutEncoder, fill, layout_of, paste
from mirrorlab.t2i.layers import conv3x3, rectified, unit
from mirrorlab.t2i.models.modulated import BlockOptions, ModulatedFirstStage, up_blocks
from mirrorlab.t2i.models.objects import ObjectDiscriminator
from mirrorlab.training.settings import Few

LEAST_BOX = 0.1  # around a single keypoint


@dataclass(frozen=True)
class Pose:
    layout: Layout  # of one object, labelled with the caption
    points: Tensor  # [B, P, 2]
    visible: Tensor  # [B, P]

    def maps(self, size: int) -> Tensor:
        """[B, 1 + P, size, size]: the box, then a spot for each keypoint."""
        centres = (torch.arange(size, device=self.points.device) + 0.5) / size
        across, down = (-((self.points[..., None] - centres) * LAYOUT_SIDE).square() / 2).exp().unbind(dim=2)
        spots = down[..., None] * across[..., None, :] * self.visible[..., None, None]
        return torch.cat([fill(self.layout.present[..., None].float(), self.layout, size), spots], dim=1)


def _around(points: Sequence[tuple[str, float, float]]) -> Region:
    _, across, down = zip(*points, strict=True)
    (left, right), (top, bottom) = (
        (min(min(line), mean - LEAST_BOX / 2), max(max(line), mean + LEAST_BOX / 2))
        for line, mean in ((across, sum(across) / len(across)), (down, sum(down) / len(down)))
    )
    return Region("object", (left, top, right, bottom))


@register_generator("what-where")
class GAWWNGenerator(ConditionalGenerator[Pose]):
    """In training a third of the images hide their box, and a third their keypoints."""

    needs = "place"
    extra_discriminator = ObjectDiscriminator

    class Options(BlockOptions):
        keypoints: Few = 15
        """The most kinds of keypoint that the data may have."""

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        style = settings.noise + text
        maps = 1 + settings.keypoints
        self.side = size >> (len(settings.widths) - 1)
        up = up_blocks(settings, text)
        self.conditioning = conditioning(settings, text)
        self.where = LayoutEncoder(maps + settings.condition, settings.condition)
        self.overall = ModulatedFirstStage(settings, self.side, style, up)  # the global pathway
        self.local = ModulatedFirstStage(settings, max(self.side // 2, 8), style, up)
        self.merge = rectified(conv3x3(2 * settings.widths[0] + maps, settings.widths[0]), settings.widths[0])
        self.blocks = nn.ModuleList(up(*pair) for pair in pairwise(settings.widths))
        self.to_rgb = conv3x3(settings.widths[-1], 3)

    def _one_object(self, extras: Extras) -> Extras:
        """The largest, or a box around the keypoints."""
        objects = extras.largest(1).objects
        points = extras.keypoints
        if not (points or (objects and objects[0].box)):
            raise InputError('This generator needs a "box", such as [0.1, 0.1, 0.5, 0.5], or "keypoints".')
        if self.training and objects and points:
            objects, points = [(objects, points), (objects, ()), ((), points)][int(torch.randint(3, ()))]
        return Extras(objects if objects and objects[0].box else (_around(points),), keypoints=points)

    def prompt(self, inputs: PromptInputs) -> Prompt[Pose]:
        chosen = [self._one_object(extras) for extras in inputs.extras]
        text = inputs.read(inputs.captions)
        table = torch.zeros(len(chosen), self.settings.keypoints, 3)
        for row, extras in enumerate(chosen):
            for name, x, y in extras.keypoints:
                if name not in inputs.names:
                    raise unknown("keypoint", name, inputs.names)
                table[row, inputs.names.index(name)] = torch.tensor([x, y, 1])
        layout = replace(layout_of(replace(inputs, extras=chosen), 1), labels=unit(text.sentence)[:, None])
        table = table.to(text.sentence.device)
        return inputs.prompt(Pose(layout, table[..., :2], table[..., 2]), text)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        pose = self.extra(text)
        condition = self.conditioning(text.sentence, noises[0])
        style = torch.cat([latent, unit(text.sentence)], dim=1)
        placed = torch.cat([pose.maps(LAYOUT_SIDE), fill(condition.sample[:, None], pose.layout, LAYOUT_SIDE)], dim=1)
        overall = self.overall(text, self.where(placed), style)
        local = paste(self.local(text, condition.sample, style)[:, None], pose.layout, self.side)
        hidden = self.merge(torch.cat([overall, local, pose.maps(self.side)], dim=1))
        for block in self.blocks:
            hidden = block(hidden, style, text)
        return Generated([self.to_rgb(hidden).tanh()], condition=condition)
