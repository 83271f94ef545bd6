"""PPAN's generator (Gao et al. 2019): one stream of upsampling blocks, and a feature pyramid that gives the images."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Conditioned, Generated, Narrowing, conditioning, register_generator
from mirrorlab.t2i.base.multistage import MultiScaleGenerator, first_stage_widths, stage_sides
from mirrorlab.t2i.layers import conv3x3, initialise_orthogonally
from mirrorlab.t2i.models.stacked import FirstStage, UpBlock


@register_generator("pyramid")
class PyramidGenerator(MultiScaleGenerator):
    """Lateral connections add each coarse map, which knows what is shown, to the finer ones, which know where."""

    class Options(Conditioned, Narrowing):
        pass

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        *coarse, first = first_stage_widths(settings, stage_sides(settings, size)[0])
        widths = [coarse[-1], *settings.widths]  # of the pyramid's levels; the coarsest gives no image
        self.conditioning = conditioning(settings, text, gated=True)
        self.first = FirstStage(settings.condition + settings.noise, coarse)
        self.blocks = nn.ModuleList(UpBlock(*pair) for pair in pairwise(widths))
        self.lateral = nn.ModuleList(nn.Conv2d(width, first, 1) for width in widths)
        self.to_rgb = nn.ModuleList(conv3x3(first, 3) for _ in settings.widths)
        initialise_orthogonally(self)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        hidden = self.first(condition.sample, latent)
        level = self.lateral[0](hidden)
        images = []
        for block, lateral, to_rgb in zip(self.blocks, self.lateral[1:], self.to_rgb, strict=True):
            hidden = block(hidden)
            level = lateral(hidden) + F.interpolate(level, scale_factor=2)
            images.append(torch.tanh(to_rgb(F.leaky_relu(level, 0.2))))
        return Generated(images, condition=condition)
