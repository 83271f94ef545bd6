"""The tree of StackGAN++ and its descendants: a first image, then stages that refine and double it, all at once."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import Slot, refiner_named
from mirrorlab.t2i.generators.base import CONDITIONING, Generated, Generator, conditioning, doublings
from mirrorlab.t2i.layers import ResidualBlock, UpBlock, conv3x3, initialise_orthogonally, seed_map
from mirrorlab.t2i.settings import GeneratorSettings

Up = Callable[[int, int], UpBlock]


def stage_sides(settings: GeneratorSettings, size: int) -> list[int]:
    return [size >> halvings for halvings in reversed(range(len(settings.widths)))]


class FirstStage(nn.Module):
    def __init__(self, settings: GeneratorSettings, size: int, style: int, up: Up) -> None:
        super().__init__()
        widths = [min(settings.widths[0] << n, settings.max_width) for n in range(doublings(size), 0, -1)]
        widths.append(settings.widths[0])
        self.seeding = style if settings.seed_text else settings.noise  # the style begins with the latent vector
        self.linear = nn.Linear(settings.condition + self.seeding, 2 * 16 * widths[0], bias=False)
        self.norm = nn.BatchNorm1d(2 * 16 * widths[0])
        self.blocks = nn.ModuleList(up(*pair) for pair in pairwise(widths))

    def forward(self, text: TextFeatures, condition: Tensor, style: Tensor) -> Tensor:
        hidden = seed_map(F.glu(self.norm(self.linear(torch.cat([condition, style[:, : self.seeding]], dim=1))), dim=1))
        for block in self.blocks:
            hidden = block(hidden, style, text)
        return hidden


class NextStage(nn.Module):
    def __init__(self, settings: GeneratorSettings, slot: Slot, outputs: int, up: Up) -> None:
        super().__init__()
        self.refiner = refiner_named(settings.refiner)(slot)
        self.residual = nn.Sequential(*(ResidualBlock(self.refiner.width) for _ in range(settings.residual_blocks)))
        self.up = up(self.refiner.width, outputs)

    def forward(
        self, hidden: Tensor, text: TextFeatures, condition: Tensor, style: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        refined, attention = self.refiner(hidden, text, condition)
        if refined.shape != (expected := (len(hidden), self.refiner.width, *hidden.shape[2:])):
            name = type(self.refiner).__name__
            raise InputError(f"{name} gave features of shape {[*refined.shape]}; its width promises {[*expected]}.")
        return self.up(self.residual(refined), style, text), attention


class StackedGenerator(Generator):
    reads = (
        Generator.reads | CONDITIONING | {"max_width", "refiner", "tiled_mask", "residual_blocks", "gated", "modulated"}
    )
    reads |= {"style_text", "seed_text", "side_pictures", "word_cues", "orthogonal"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings)
        style = settings.noise + text if settings.modulated else None
        sizes = stage_sides(settings, size)
        up = partial(UpBlock, gated=settings.gated, style=style, words=text if settings.word_cues else None)
        self.conditioning = conditioning(settings, text, gated=True)
        self.first = FirstStage(settings, sizes[0], style or settings.noise, up)
        self.later = nn.ModuleList(
            NextStage(settings, Slot(inputs, side, text, settings.condition, settings.tiled_mask), outputs, up)
            for side, (inputs, outputs) in zip(sizes, pairwise(settings.widths), strict=False)
        )
        self.to_rgb = nn.ModuleList(
            conv3x3(width, 3) for width in settings.widths[0 if settings.side_pictures else -1 :]
        )
        if settings.orthogonal:
            initialise_orthogonally(self)

    @staticmethod
    def sizes(settings: GeneratorSettings, size: int) -> list[int]:
        return stage_sides(settings, size) if settings.side_pictures else [size]

    @staticmethod
    def reads_words(settings: GeneratorSettings) -> bool:
        attends = len(settings.widths) > 1 and getattr(refiner_named(settings.refiner), "reads_words", True)
        return attends or settings.word_cues

    def style(self, text: TextFeatures, latent: Tensor) -> Tensor:
        if not self.settings.modulated:
            return latent
        return torch.cat([latent, self.settings.style_text * F.rms_norm(text.sentence, text.sentence.shape[1:])], dim=1)

    def images(self, hidden: Sequence[Tensor]) -> list[Tensor]:
        return [to_rgb(last).tanh() for to_rgb, last in zip(self.to_rgb, hidden[-len(self.to_rgb) :], strict=True)]

    def draw(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        style = self.style(text, latent)
        hidden = [self.first(text, condition.drawn, style)]
        attention = []
        for stage in self.later:
            refined, looked = stage(hidden[-1], text, condition.drawn, style)
            hidden.append(refined)
            attention += [] if looked is None else [looked]
        return Generated(self.images(hidden), attention, condition)
