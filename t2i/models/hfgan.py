"""HfGAN (Huang et al. 2019): the stages' hidden images are fused into one, so one discriminator is enough."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.t2i.base.generator import register_generator
from mirrorlab.t2i.models.modulated import ModulatedGenerator, ModulatedOptions
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.options import Ignored


@register_generator("hierarchical-fusion")
class HfGANGenerator(ModulatedGenerator):
    """The paper's three fusions: identity addition in the stages' residual blocks, weighted addition of each stage to
    the next, and a shortcut from the first to the last."""

    class Options(ModulatedOptions):
        side_pictures: Ignored[bool] = True

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings.model_copy(update={"side_pictures": False}), size, text)
        widths = settings.widths
        self.weighted = nn.ModuleList(nn.Conv2d(*pair, 1, bias=False) for pair in pairwise(widths))
        self.shortcut = nn.Conv2d(widths[0], widths[-1], 1, bias=False)

    def images(self, hidden: Sequence[Tensor]) -> list[Tensor]:
        fused = hidden[0]
        for weighted, finer in zip(self.weighted, hidden[1:], strict=True):
            fused = finer + F.interpolate(weighted(fused), scale_factor=2)
        fused = fused + F.interpolate(self.shortcut(hidden[0]), fused.shape[-1])
        return [torch.tanh(self.to_rgb[0](fused))]

    @classmethod
    def sizes(cls, settings: ModulatedOptions, size: int) -> list[int]:
        return [size]

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        if len(settings.generator.widths) < 2:
            raise InputError("Hierarchical fusion needs several stages. Give t2i.generator.widths two entries or more.")
