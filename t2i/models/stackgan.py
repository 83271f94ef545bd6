"""StackGAN (Zhang et al. 2017): one GAN draws a small sketch, and a second, trained after it, redraws that larger."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.pretrained import ExternalModule
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import (
    SMALLEST_SIDE,
    Conditioned,
    Generated,
    Generator,
    Orthogonal,
    Residual,
    conditioning,
    register_generator,
)
from mirrorlab.t2i.layers import (
    RectifiedResidual,
    conv3x3,
    doublings,
    initialise_orthogonally,
    joined,
    rectified,
    seed_map,
)
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.settings import GanSettings


class StackGANOptions(Conditioned, Residual, Orthogonal):
    enlarge: Literal[2, 4] = 4
    """Stage II's side over Stage I's."""


def _to_image(width: int, times: int) -> nn.Sequential:
    """Double the side and halve the channels `times` over, then convert to RGB."""
    widths = [max(width >> n, 1) for n in range(times + 1)]
    blocks = (rectified(UpConvolution(inputs, outputs), outputs) for inputs, outputs in pairwise(widths))
    return nn.Sequential(*blocks, conv3x3(widths[-1], 3), nn.Tanh())


class StackGANSketcher(Generator):
    """Stage I. `paint` is the name of the upsampling layers in stored weights."""

    def __init__(self, settings: StackGANOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        width = 8 * settings.widths[0]
        self.conditioning = conditioning(settings, text)
        self.seed = nn.Sequential(
            nn.Linear(settings.noise + settings.condition, 16 * width, bias=False),
            nn.BatchNorm1d(16 * width),
            nn.ReLU(),
        )
        self.paint = _to_image(width, doublings(self.sizes(settings, size)[0]))
        if settings.orthogonal:
            initialise_orthogonally(self)

    @classmethod
    def sizes(cls, settings: StackGANOptions, size: int) -> list[int]:
        return [size // settings.enlarge]

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        if cls.sizes(StackGANOptions.of(settings.generator), size)[0] < SMALLEST_SIDE:
            raise InputError(
                f"A generator that ends at {size} px would start below {SMALLEST_SIDE} px. "
                "Lower t2i.generator.enlarge, or raise size."
            )

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        hidden = seed_map(self.seed(torch.cat([latent, condition.sample], dim=1)))
        return Generated([self.paint(hidden)], condition=condition)


@register_generator("two-stage")
class StackGANGenerator(Generator):
    """Stage II. It takes no latent vector of its own; what varies comes from the frozen sketch."""

    conditions = 2
    sketch_generator = StackGANSketcher
    takes = ("sketcher",)
    Options = StackGANOptions

    def __init__(self, settings: StackGANOptions, size: int, text: int, sketcher: Generator) -> None:
        super().__init__(settings, size, text)
        width = settings.widths[0]
        self.sketcher = ExternalModule(sketcher)
        self.conditioning = conditioning(settings, text)
        self.encode = nn.Sequential(
            conv3x3(3, width),
            nn.ReLU(inplace=True),
            rectified(nn.Conv2d(width, 2 * width, 4, 2, 1, bias=False), 2 * width),
            rectified(nn.Conv2d(2 * width, 4 * width, 4, 2, 1, bias=False), 4 * width),
        )
        wide = 4 * width
        self.join = rectified(conv3x3(wide + settings.condition, wide), wide)
        self.residuals = nn.ModuleList(RectifiedResidual(wide) for _ in range(settings.residual_blocks))
        self.paint = _to_image(wide, doublings(4 * settings.enlarge, start=1))
        if settings.orthogonal:
            initialise_orthogonally(self)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        with torch.no_grad():
            (sketch,) = self.sketcher.network.generate(text, latent, noises).images
        condition = self.conditioning(text.sentence, noises[1])
        hidden = self.join(joined(self.encode(sketch), condition.sample))
        for residual in self.residuals:
            hidden = residual(hidden).relu()
        return Generated([self.paint(hidden)], condition=condition, sketches=[sketch])
