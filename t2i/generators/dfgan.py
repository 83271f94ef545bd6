"""DF-GAN's generator (Tao et al. 2022): one stage, no normalisation, and the text fused in before every convolution."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.generators.base import Generated, Generator, register_generator
from mirrorlab.t2i.layers import doublings, seed_map
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.settings import GeneratorSettings


def _predictor(style: int, channels: int, initially: float) -> nn.Sequential:
    last = nn.Linear(channels, channels)
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, initially)
    return nn.Sequential(nn.Linear(style, channels), nn.ReLU(), last)


class Fusion(nn.Module):
    """The DFBlock: two rounds of an affine transformation of each channel and a leaky ReLU."""

    def __init__(self, style: int, channels: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_predictor(style, channels, 1.0) for _ in range(2))
        self.shifts = nn.ModuleList(_predictor(style, channels, 0.0) for _ in range(2))

    def forward(self, hidden: Tensor, style: Tensor) -> Tensor:
        for scale, shift in zip(self.scales, self.shifts, strict=True):
            affine = torch.addcmul(shift(style)[..., None, None], hidden, scale(style)[..., None, None])
            hidden = F.leaky_relu(affine, 0.2, inplace=True)
        return hidden


class FusionBlock(nn.Module):
    """Fusion and the shortcut work pixel by pixel, so they are done before the doubling, at a quarter of the cost."""

    def __init__(self, style: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.before = Fusion(style, inputs)
        self.between = Fusion(style, outputs)
        self.up = UpConvolution(inputs, outputs, bias=True)
        self.conv = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, hidden: Tensor, style: Tensor) -> Tensor:
        residual = self.conv(self.between(self.up(self.before(hidden, style)), style))
        return F.interpolate(self.shortcut(hidden), scale_factor=2) + residual


@register_generator("deep-fusion")
class DFGANGenerator(Generator):
    conditions = 0

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = [settings.widths[0] << min(n, 3) for n in range(doublings(size), -1, -1)]
        self.linear = nn.Linear(settings.noise, 16 * widths[0])
        self.blocks = nn.ModuleList(FusionBlock(settings.noise + text, *pair) for pair in pairwise(widths))
        self.to_rgb = nn.Conv2d(widths[-1], 3, 3, padding=1)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        style = torch.cat([latent, text.sentence], dim=1)
        hidden = seed_map(self.linear(latent))
        for block in self.blocks:
            hidden = block(hidden, style)
        return Generated([self.to_rgb(F.leaky_relu(hidden, 0.2)).tanh()])
