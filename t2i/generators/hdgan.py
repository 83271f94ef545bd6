"""HDGAN's generator (Zhang et al. 2018): one stream of residual blocks, with an image at each of its last sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.generators.base import CONDITIONING, Generated, Generator, conditioning, doublings
from mirrorlab.t2i.generators.stacked import StackedGenerator
from mirrorlab.t2i.layers import RectifiedResidual, conv3x3, rectified, seed_map
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.settings import GeneratorSettings


class NestedGenerator(Generator):
    """`widths` are those of the judged sizes. Below them the width doubles at every second halving."""

    sizes = staticmethod(StackedGenerator.sizes)
    reads = Generator.reads | CONDITIONING | {"max_width", "residual_blocks", "side_pictures"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings)
        below = range(doublings(self.sizes(settings, size)[0]), 0, -1)
        widths = [*(min(settings.widths[0] << n // 2, settings.max_width) for n in below), *settings.widths]
        self.conditioning = conditioning(settings, text)
        self.seed = nn.Sequential(
            nn.Linear(settings.condition + settings.noise, 16 * widths[0]), nn.BatchNorm1d(16 * widths[0])
        )
        self.scales = nn.ModuleList()
        for before, width in zip([None, *widths], widths, strict=False):
            doubling: list[nn.Module] = []
            if before is not None:
                narrows = before != width
                doubling = [rectified(UpConvolution(before, width), width) if narrows else nn.Upsample(scale_factor=2)]
            residuals = (RectifiedResidual(width) for _ in range(settings.residual_blocks))
            self.scales.append(nn.Sequential(*doubling, *residuals))
        self.to_rgb = nn.ModuleList(conv3x3(width, 3) for width in settings.widths)

    def draw(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        hidden = [seed_map(self.seed(torch.cat([condition.drawn, latent], dim=1)))]
        for scale in self.scales:
            hidden.append(scale(hidden[-1]))
        judged = zip(self.to_rgb, hidden[-len(self.to_rgb) :], strict=True)
        return Generated([to_rgb(features).tanh() for to_rgb, features in judged], condition=condition)
