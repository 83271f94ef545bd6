"""HDGAN's hierarchically nested discriminators (Zhang et al. 2018)."""

from collections.abc import Sequence

from torch import Tensor, nn

from mirrorlab.corpus.errors import InputError
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.discriminators.base import Features, Head, register_discriminator
from mirrorlab.t2i.discriminators.stacked import StackedDiscriminator, StackedHead
from mirrorlab.t2i.settings import GanSettings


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
