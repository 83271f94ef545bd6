"""Obj-GAN's mask and image generators (Li et al. 2019). Where no boxes are given, they come from `planner.py`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.layout import MASK, Layout, MaskNetwork, WithObjects, fill, layout_of
from mirrorlab.t2i.base.multistage import stage_sides
from mirrorlab.t2i.layers import conv3x3, rectified
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedOptions
from mirrorlab.t2i.models.objects import MARGIN, ObjectDiscriminator
from mirrorlab.t2i.models.objgan.stage import LAYOUT_STAGE


class ShapeDiscriminator(ObjectDiscriminator):
    """The object-wise and shape discriminators in one: it also sees each object's mask."""

    channels = 4

    def crops(self, images: Tensor, layout: Layout) -> Tensor:
        masks = F.pad(layout.masks[layout.present][:, None], [round(MARGIN * MASK)] * 4)
        masks = F.interpolate(masks, self.side, mode="bilinear")
        return torch.cat([super().crops(images, layout), 2 * masks - 1], dim=1)


@register_generator("object-driven")
class ObjGANGenerator(ConditionalStackedGenerator[Layout]):
    """At every stage, each object's label picks its words, and both are spread over its mask."""

    needs = "masks"
    pre_stages = (LAYOUT_STAGE,)
    own_losses = ("masks",)
    extra_discriminator = ShapeDiscriminator

    class Options(ModulatedOptions, WithObjects):
        pass

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.sides = stage_sides(settings, size)
        self.shapes = MaskNetwork(text + settings.noise, 2 * settings.widths[0])
        self.to_query = nn.Linear(text, text)
        self.to_context = nn.ModuleList(nn.Linear(2 * text, width) for width in settings.widths)
        self.merges = nn.ModuleList(rectified(conv3x3(2 * width, width), width) for width in settings.widths)

    def prompt(self, inputs: PromptInputs) -> Prompt[Layout]:
        return inputs.prompt(layout_of(inputs, self.settings.objects, with_masks=True))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        labels = self.extra(text).labels
        condition = self.conditioning(text.sentence, noises[0])
        noise = latent[:, None].expand(-1, labels.shape[1], -1)
        layout, loss = self.shapes(torch.cat([labels, noise], dim=-1), self.extra(text))
        style = self.style(text, latent)
        picked = F.scaled_dot_product_attention(self.to_query(labels), text.words, text.words, text.mask[:, None])
        context = torch.cat([labels, picked], dim=-1)  # eq. 2 and 3

        def merged(stage: int, overall: Tensor) -> Tensor:
            objects = fill(self.to_context[stage](context), layout, self.sides[stage])
            return self.merges[stage](torch.cat([overall, objects], dim=1))

        hidden = [merged(0, self.first(text, condition.sample, style))]
        attention = []
        for number, stage in enumerate(self.later, 1):
            overall, word_maps = stage(hidden[-1], text, condition.sample, style)
            hidden.append(merged(number, overall))
            if word_maps is not None:
                attention.append(word_maps)
        return Generated(self.images(hidden), attention, condition, {"masks": loss})
