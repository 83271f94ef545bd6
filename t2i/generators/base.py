"""What every generator offers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.settings import GeneratorSettings
from mirrorlab.training.distributed import drawn


@dataclass(frozen=True)
class Condition:
    """All [B, K]."""

    drawn: Tensor
    mean: Tensor
    log_variance: Tensor | None = None  # without augmentation


@dataclass(frozen=True)
class Generated:
    images: Sequence[Tensor]  # those to be judged, each [B, 3, H, W] in [-1, 1], small to large
    attention: Sequence[Tensor] = ()  # [B, T, H, W] for each stage that attends to words
    condition: Condition | None = None
    losses: Mapping[str, Tensor] = field(default_factory=dict)  # one for each of the generator's `own_losses`
    layout: Any = None  # where it decided on boxes or masks itself

    @property
    def pictures(self) -> Sequence[Tensor]:
        """The name by which released plugins know `images`."""
        return self.images


class ConditioningAugmentation(nn.Module):
    """StackGAN, section 3.2: the condition is drawn from a Gaussian around the sentence."""

    def __init__(self, text: int, condition: int, gated: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(text, (4 if gated else 2) * condition)
        self.gated = gated

    def forward(self, sentence: Tensor, noise: Tensor) -> Condition:
        moments = self.linear(sentence)
        mean, log_variance = (F.glu(moments, dim=-1) if self.gated else moments).chunk(2, dim=-1)
        return Condition(mean + noise * (log_variance / 2).exp(), mean, log_variance)


class Compression(nn.Module):
    """Reed et al. 2016: the condition is the sentence through one layer."""

    def __init__(self, text: int, condition: int) -> None:
        super().__init__()
        self.linear = nn.Linear(text, condition)

    def forward(self, sentence: Tensor, noise: Tensor) -> Condition:
        condition = F.leaky_relu(self.linear(sentence), 0.2)
        return Condition(condition, condition)


CONDITIONING = frozenset({"condition", "augmented", "condition_noise"})
"""The options of a generator that calls `conditioning`."""


def conditioning(settings: GeneratorSettings, text: int, gated: bool = False) -> nn.Module:
    if settings.augmented:
        return ConditioningAugmentation(text, settings.condition, gated)
    return Compression(text, settings.condition)


class Generator(nn.Module):
    """All its randomness arrives in `noise` [B, noise_width]: the latent vector, then each condition's own noise."""

    conditions = 1  # how often it makes a condition of the sentence
    needs: str | None = None  # beside the caption, of `corpus.extras.NEEDS`
    judge: Any = None  # the discriminator's part that holds an image against that
    own_losses: tuple[str, ...] = ()
    reads = frozenset({"noise", "categorical", "unit_text", "widths"})  # which of the generators' options

    def __init__(self, settings: GeneratorSettings) -> None:
        super().__init__()
        self.settings = settings
        self.noise_parts = [settings.noise, *[settings.condition] * self.conditions]
        self.noise_width = sum(self.noise_parts)

    @staticmethod
    def sizes(settings: GeneratorSettings, size: int) -> list[int]:
        """Of the images that it returns."""
        return [size]

    @staticmethod
    def reads_words(settings: GeneratorSettings) -> bool:
        return False

    def read(self, text: TextFeatures) -> TextFeatures:
        if not self.settings.unit_text:
            return text
        sentence, words = (F.rms_norm(features, features.shape[-1:]) for features in (text.sentence, text.words))
        return TextFeatures(sentence, words, text.mask)

    def forward(self, text: TextFeatures, noise: Tensor) -> Generated:
        latent, *others = noise.split(self.noise_parts, dim=1)
        if self.settings.categorical:
            latent = torch.zeros_like(latent).scatter_(1, latent.argmax(dim=1, keepdim=True), latent.shape[1] ** 0.5)
        return self.draw(self.read(text), latent, [self.settings.condition_noise * part for part in others])

    def draw(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        raise NotImplementedError

    def noise_for(self, count: int, device: torch.device) -> Tensor:
        return drawn(lambda rows: torch.randn(rows, self.noise_width, device=device), count)

    def sample(self, text: TextFeatures) -> Generated:
        return self(text, self.noise_for(len(text.sentence), text.sentence.device))


def doublings(size: int, start: int = 4) -> int:
    return (size // start).bit_length() - 1


@torch.no_grad()
def measure_statistics(generator: Generator, texts: Iterable[TextFeatures]) -> None:
    """Averaged weights have statistics of their own: measure them for every batch normalisation."""
    norms = [layer for layer in generator.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
    generator.train()
    for text in texts if norms else ():
        generator.sample(text)
    generator.eval()
