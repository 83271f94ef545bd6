"""StackGAN (Zhang et al. 2017): one GAN draws a small sketch, and a second, trained after it, redraws that larger."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.pretrained import ExternalModule
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.generators.base import CONDITIONING, Generated, Generator, conditioning, doublings
from mirrorlab.t2i.layers import RectifiedResidual, conv3x3, initialise_orthogonally, joined, rectified, seed_map
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.settings import GeneratorSettings


def _to_image(width: int, times: int) -> nn.Sequential:
    """Double the side and halve the channels `times` over, then colour the result."""
    widths = [max(width >> n, 1) for n in range(times + 1)]
    blocks = (rectified(UpConvolution(inputs, outputs), outputs) for inputs, outputs in pairwise(widths))
    return nn.Sequential(*blocks, conv3x3(widths[-1], 3), nn.Tanh())


class Sketcher(Generator):
    """Stage I."""

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings)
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

    @staticmethod
    def sizes(settings: GeneratorSettings, size: int) -> list[int]:
        return [size // settings.enlarge]

    def draw(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        hidden = seed_map(self.seed(torch.cat([latent, condition.drawn], dim=1)))
        return Generated([self.paint(hidden)], condition=condition)


class Redrawer(Generator):
    """Stage II. It takes no latent vector of its own; what varies comes from the frozen sketch."""

    conditions = 2
    reads = Generator.reads | CONDITIONING | {"enlarge", "residual_blocks", "orthogonal"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int, sketcher: Generator) -> None:
        super().__init__(settings)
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

    def draw(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        with torch.no_grad():
            (sketch,) = self.sketcher.network.draw(text, latent, noises).images
        condition = self.conditioning(text.sentence, noises[1])
        hidden = self.join(joined(self.encode(sketch), condition.drawn))
        for residual in self.residuals:
            hidden = residual(hidden).relu()
        return Generated([self.paint(hidden)], condition=condition)
