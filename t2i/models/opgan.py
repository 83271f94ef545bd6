"""OP-GAN (Hinz et al. 2020): AttnGAN, with a pathway at every stage that draws each object and puts it in its box."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import ExtraDiscriminator
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.layout import LAYOUT_SIDE, Layout, LayoutEncoder, WithObjects, crop, fill, layout_of, paste
from mirrorlab.t2i.base.multistage import stage_sides
from mirrorlab.t2i.layers import doublings, joined, rectified
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedFirstStage, ModulatedOptions, up_blocks
from mirrorlab.t2i.models.objects import ObjectDiscriminator


@register_generator("object-pathways")
class OPGANGenerator(ConditionalStackedGenerator[Layout]):
    needs = "layout"
    extra_discriminator: ClassVar[type[ExtraDiscriminator]] = ObjectDiscriminator
    pathways: ClassVar[int | None] = None  # how many of its stages have an object pathway; by default all
    LABEL = 16  # width of a label in the layout's map, and in the later pathways

    class Options(ModulatedOptions, WithObjects):
        seed_text: bool = True  # an object's first map can be made of its label, modulated or not

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        style = settings.noise + text
        self.sides = stage_sides(settings, size)
        up = up_blocks(settings, text)
        widths = settings.widths[: self.pathways]
        self.to_label = nn.Linear(text, self.LABEL)
        self.where = LayoutEncoder(self.LABEL, settings.condition)
        self.patch = 4 << max(doublings(self.sides[0]) - 1, 1)
        self.first_objects = ModulatedFirstStage(settings, self.patch, style, up)
        self.later_objects = nn.ModuleList(up(inputs + self.LABEL, outputs) for inputs, outputs in pairwise(widths))
        self.merges = nn.ModuleList(rectified(nn.Conv2d(2 * w, w, 1, bias=False), w) for w in widths)

    def prompt(self, inputs: PromptInputs) -> Prompt[Layout]:
        return inputs.prompt(layout_of(inputs, self.settings.objects))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        layout = self.extra(text)
        condition = self.conditioning(text.sentence, noises[0])
        style = self.style(text, latent)
        labels = self.to_label(layout.labels)
        owner = layout.present.nonzero()[:, 0]
        own_style = torch.cat([latent[owner], layout.labels[layout.present]], dim=1)

        def merged(stage: int, overall: Tensor, objects: Tensor) -> Tensor:
            return self.merges[stage](torch.cat([overall, paste(layout.spread(objects), layout, self.sides[stage])], 1))

        overall = self.first(text, condition.sample + self.where(fill(labels, layout, LAYOUT_SIDE)), style)
        hidden = [merged(0, overall, self.first_objects(text, condition.sample[owner], own_style))]
        attention = []
        for number, stage in enumerate(self.later):
            overall, word_maps = stage(hidden[-1], text, condition.sample, style)
            if number < len(self.later_objects):
                objects = joined(crop(hidden[-1], layout, self.patch << number), labels[layout.present])
                overall = merged(number + 1, overall, self.later_objects[number](objects, own_style, text))
            hidden.append(overall)
            if word_maps is not None:
                attention.append(word_maps)
        return Generated(self.images(hidden), attention, condition)
