"""HDGAN (Zhang et al. 2018): one stream with an image at each of its last sizes, and nested discriminators."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Features, Head, register_discriminator
from mirrorlab.t2i.base.generator import Conditioned, Generated, Narrowing, Residual, conditioning, register_generator
from mirrorlab.t2i.base.multistage import MultiScaleGenerator
from mirrorlab.t2i.layers import RectifiedResidual, conv3x3, doublings, rectified, seed_map
from mirrorlab.t2i.models.stacked import StackedDiscriminator, StackedHead
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.settings import GanSettings


@register_generator("nested")
class HDGANGenerator(MultiScaleGenerator):
    """`widths` are those of the sizes that give an image. Below them the width doubles at every second halving."""

    class Options(Conditioned, Narrowing, Residual):
        pass

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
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

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        hidden = [seed_map(self.seed(torch.cat([condition.sample, latent], dim=1)))]
        for scale in self.scales:
            hidden.append(scale(hidden[-1]))
        outputs = zip(self.to_rgb, hidden[-len(self.to_rgb) :], strict=True)
        return Generated([to_rgb(features).tanh() for to_rgb, features in outputs], condition=condition)


class LocalHead(StackedHead):
    """For the largest size: unconditional logits for 5x5 overlapping patches, and a conditional one for the whole."""

    def __init__(self, size: int, width: int, text: int, spectral: bool, classes: int) -> None:
        super().__init__(size, width, text, spectral, classes)
        self.verdicts["alone"] = nn.Conv2d(self.widths[-2], 1, 4)

    def forward(self, inputs: Tensor) -> Features:
        regions = self.body[: len(self.widths) - 1](inputs)  # 8x8
        return Features(self.body[len(self.widths) - 1 :](regions), regions)

    def unconditional(self, features: Features) -> Tensor:
        return self.verdicts["alone"](features.regions)


@register_discriminator("nested")
class HDGANDiscriminator(StackedDiscriminator):
    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        settings = self.settings
        largest = LocalHead(sizes[-1], settings.width, text, settings.spectral, settings.classes)
        return [*super().make_heads(sizes[:-1], text, probe), largest]

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        if size < 16:
            raise InputError(f"The {settings.discriminator.kind!r} discriminator needs images of at least 16 px.")
