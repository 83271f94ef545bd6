"""The tree of StackGAN++ and its descendants: a first picture, then stages that refine and double it, all at once."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.generator import ConditioningAugmentation, Generated, Generator, doublings
from mirrorlab.t2i.layers import ResidualBlock, UpBlock, conv3x3, initialise_orthogonally
from mirrorlab.t2i.refiners import REFINERS
from mirrorlab.t2i.settings import GeneratorSettings


class FirstStage(nn.Module):
    def __init__(self, settings: GeneratorSettings, size: int, style: int | None) -> None:
        super().__init__()
        widths = [min(settings.widths[0] << n, settings.max_width) for n in range(doublings(size), 0, -1)]
        widths.append(settings.widths[0])
        self.linear = nn.Linear(settings.condition + (style or settings.noise), 2 * 16 * widths[0], bias=False)
        self.norm = nn.BatchNorm1d(2 * 16 * widths[0])
        self.blocks = nn.ModuleList(UpBlock(*pair, settings.gated, style) for pair in pairwise(widths))

    def forward(self, condition: Tensor, style: Tensor) -> Tensor:
        hidden = F.glu(self.norm(self.linear(torch.cat([condition, style], dim=1))), dim=1)
        hidden = hidden.unflatten(1, (-1, 4, 4)).contiguous(memory_format=torch.channels_last)
        for block in self.blocks:
            hidden = block(hidden, style)
        return hidden


class NextStage(nn.Module):
    def __init__(self, settings: GeneratorSettings, inputs: int, outputs: int, text: int, style: int | None) -> None:
        super().__init__()
        self.refiner = REFINERS[settings.refiner](inputs, text, settings.condition)
        self.residual = nn.Sequential(*(ResidualBlock(self.refiner.width) for _ in range(settings.residual_blocks)))
        self.up = UpBlock(self.refiner.width, outputs, settings.gated, style)

    def forward(
        self, hidden: Tensor, text: TextFeatures, condition: Tensor, style: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        hidden, attention = self.refiner(hidden, text, condition)
        return self.up(self.residual(hidden), style), attention


class StackedGenerator(Generator):
    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings)
        style = settings.noise + text if settings.modulated else None
        self.conditioning = ConditioningAugmentation(text, settings.condition, gated=True)
        self.first = FirstStage(settings, self.sizes(settings, size)[0], style)
        self.later = nn.ModuleList(NextStage(settings, *pair, text, style) for pair in pairwise(settings.widths))
        self.to_rgb = nn.ModuleList(conv3x3(width, 3) for width in settings.widths)
        if settings.orthogonal:
            initialise_orthogonally(self)

    @staticmethod
    def sizes(settings: GeneratorSettings, size: int) -> list[int]:
        return [size >> halvings for halvings in reversed(range(len(settings.widths)))]

    def draw(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        style = latent
        if self.settings.modulated:
            style = torch.cat([latent, F.rms_norm(text.sentence, text.sentence.shape[1:])], dim=1)
        hidden, attention = [self.first(condition.drawn, style)], []
        for stage in self.later:
            refined, looked = stage(hidden[-1], text, condition.drawn, style)
            hidden.append(refined)
            attention += [] if looked is None else [looked]
        pictures = [to_rgb(features).tanh() for to_rgb, features in zip(self.to_rgb, hidden, strict=True)]
        return Generated(pictures, attention, condition)
