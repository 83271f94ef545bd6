"""The stacked generator: a first picture from noise and the sentence, then stages that refine and double it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.layers import ResidualBlock, UpBlock, conv3x3, initialise_orthogonally
from mirrorlab.t2i.refiners import REFINERS
from mirrorlab.t2i.settings import GeneratorSettings


@dataclass(frozen=True)
class Generated:
    pictures: Sequence[Tensor]  # one [B, 3, H, W] a stage, small to large, in [-1, 1]
    attention: Sequence[Tensor]  # one [B, T, H, W] for each stage after the first
    mean: Tensor  # [B, K], of the condition
    log_variance: Tensor


def stage_sizes(size: int, stages: int) -> list[int]:
    return [size >> halvings for halvings in reversed(range(stages))]


class ConditioningAugmentation(nn.Module):
    """StackGAN, section 3.2: the condition is drawn from a Gaussian around the sentence."""

    def __init__(self, text: int, condition: int) -> None:
        super().__init__()
        self.linear = nn.Linear(text, 4 * condition)

    def forward(self, sentence: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_variance = F.glu(self.linear(sentence), dim=-1).chunk(2, dim=-1)
        return mean + noise * (log_variance / 2).exp(), mean, log_variance


class FirstStage(nn.Module):
    def __init__(self, settings: GeneratorSettings, size: int, style: int | None) -> None:
        super().__init__()
        doublings = (size // 4).bit_length() - 1
        widths = [min(settings.widths[0] << n, settings.max_width) for n in range(doublings, 0, -1)]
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

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor, style: Tensor) -> tuple[Tensor, Tensor]:
        hidden, attention = self.refiner(hidden, text, condition)
        return self.up(self.residual(hidden), style), attention


class StackedGenerator(nn.Module):
    """All its randomness arrives in `noise` [B, noise_width]: the latent vector, then the condition's own noise."""

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__()
        self.noise_parts = [settings.noise, settings.condition]
        self.noise_width = sum(self.noise_parts)
        self.modulated, self.categorical = settings.modulated, settings.categorical
        style = settings.noise + text if settings.modulated else None
        self.conditioning = ConditioningAugmentation(text, settings.condition)
        self.first = FirstStage(settings, stage_sizes(size, len(settings.widths))[0], style)
        self.later = nn.ModuleList(NextStage(settings, *pair, text, style) for pair in pairwise(settings.widths))
        self.to_rgb = nn.ModuleList(conv3x3(width, 3) for width in settings.widths)
        if settings.orthogonal:
            initialise_orthogonally(self)

    def forward(self, text: TextFeatures, noise: Tensor) -> Generated:
        latent, condition_noise = noise.split(self.noise_parts, dim=1)
        condition, mean, log_variance = self.conditioning(text.sentence, condition_noise)
        style = self._style(latent, text.sentence)
        hidden, attention = [self.first(condition, style)], []
        for stage in self.later:
            refined, looked = stage(hidden[-1], text, condition, style)
            hidden.append(refined)
            attention.append(looked)
        pictures = [to_rgb(features).tanh() for to_rgb, features in zip(self.to_rgb, hidden, strict=True)]
        return Generated(pictures, attention, mean, log_variance)

    def _style(self, latent: Tensor, sentence: Tensor) -> Tensor:
        if self.categorical:
            latent = F.one_hot(latent.argmax(dim=1), latent.shape[1]) * latent.shape[1] ** 0.5
        return torch.cat([latent, F.rms_norm(sentence, sentence.shape[1:])], dim=1) if self.modulated else latent

    def sample(self, text: TextFeatures) -> Generated:
        return self(text, torch.randn(len(text.sentence), self.noise_width, device=text.sentence.device))


@torch.no_grad()
def measure_statistics(generator: StackedGenerator, texts: Iterable[TextFeatures]) -> None:
    """Averaged weights have statistics of their own: measure them for every batch normalisation."""
    for layer in generator.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None
    generator.train()
    for text in texts:
        generator.sample(text)
    generator.eval()
