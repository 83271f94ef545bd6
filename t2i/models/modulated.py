"""The generator of `stacked.py`, with upsampling blocks that are modulated: by a style, by words, or by both.

The style is the latent vector and the sentence embedding; mirrorgan-fast uses it. Words are SD-GAN's way (Yin et
al. 2019). The switches that make a generator cheaper are here too. Layers have the names that they have in
`stacked.py`, since both are the kind "stacked".
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import Refiner, refine
from mirrorlab.t2i.base.extra_input import ConditionalGenerator, Extra
from mirrorlab.t2i.base.generator import Conditioned, Generated, Narrowing, Orthogonal, conditioning
from mirrorlab.t2i.base.multistage import (
    IN_LATER_STAGES,
    MultiStageGenerator,
    Staged,
    first_stage_widths,
    later_stages,
    refiner_of,
    stage_sides,
)
from mirrorlab.t2i.layers import (
    ResidualBlock,
    attend,
    conv3x3,
    glu,
    initialise_orthogonally,
    scale_and_shift,
    seed_map,
    unit,
)
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.training.options import OnlyIf
from mirrorlab.training.settings import Factor

Norm = Callable[[int], nn.Module]
GAIN = 2.4  # torch's initial weights shrink the features by about this in each layer
IF_MODULATED = OnlyIf(attrgetter("modulated"), "that needs t2i.generator.modulated=true")


class BlockOptions(Conditioned, Narrowing):
    gated: bool = True
    """Upsampling blocks end in a GLU; otherwise in a leaky ReLU, at half the cost."""
    modulated: bool = False
    """z and the sentence scale and shift every upsampling block."""
    seed_text: bool = True
    """In a modulated generator, the first feature map is also made from the sentence."""
    word_cues: bool = False
    """Each pixel's words scale and shift every upsampling block."""


class ModulatedOptions(Staged, BlockOptions, Orthogonal):
    style_text: Annotated[Factor, IF_MODULATED] = 1.0
    """The factor on the sentence in a modulated generator. A smaller one leaves more to z."""
    seed_text: Annotated[bool, IF_MODULATED] = True
    side_pictures: Annotated[bool, IN_LATER_STAGES] = True
    """Every stage gives an image to the discriminator, not only the last."""


class Bias(nn.Module):
    """In place of batch normalisation, under which a latent generator's decoder learns far more slowly."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(self.bias.to(features.dtype), features, alpha=GAIN)


class WordCues(nn.Module):
    """SD-GAN's semantic-conditioned batch normalisation: the words that a pixel attends to scale and shift it."""

    def __init__(self, channels: int, text: int) -> None:
        super().__init__()
        self.to_words = nn.Linear(text, channels)
        self.to_moves = nn.Linear(channels, 2 * channels)

    def forward(self, hidden: Tensor, text: TextFeatures) -> Tensor:
        words = self.to_words(text.words)
        # A 1x1 convolution of the attended words is the attended convolution of the words, of which there are fewer.
        modulation, _ = attend(hidden, words / words.shape[-1] ** 0.5, self.to_moves(words), text.mask)
        scale, shift = modulation.chunk(2, dim=1)
        return scale_and_shift(hidden, scale, shift)


def affine(features: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`features` [B, C, H, W] times `scale` plus `shift`, both [B, C, 1, 1]."""
    return torch.addcmul(shift.to(features.dtype), features, scale.to(features.dtype))


class ModulatedUpBlock(nn.Module):
    """Doubles the side. Given the width of a `style` or of `words`, those modulate the normalised features."""

    def __init__(
        self, inputs: int, outputs: int, gated: bool, style: int | None, words: int | None, norm: Norm = BatchNorm
    ) -> None:
        super().__init__()
        channels = 2 * outputs if gated else outputs
        self.conv = UpConvolution(inputs, channels)
        self.norm = norm(channels)
        self.modulation = nn.Linear(style, 2 * channels) if style else None
        self.cues = WordCues(channels, words) if words else None
        self.activation = glu if gated else nn.LeakyReLU(0.2, inplace=True)

    def forward(self, hidden: Tensor, style: Tensor, text: TextFeatures) -> Tensor:
        hidden = self.conv(hidden)
        if self.modulation is None:
            hidden = self.norm(hidden)
        else:
            scale, shift = self.modulation(style)[..., None, None].chunk(2, dim=1)  # [B, C, 1, 1]
            if isinstance(self.norm, Bias):  # two affine maps are one
                hidden = affine(hidden, GAIN * (1 + scale.float()), self.norm.bias * (1 + scale.float()) + shift)
            else:
                hidden = affine(self.norm(hidden), 1 + scale, shift)
        if self.cues is not None:
            hidden = self.cues(hidden, text)
        return self.activation(hidden)


MakeUpBlock = Callable[[int, int], ModulatedUpBlock]
"""Of its input and output channels."""


def up_blocks(settings: BlockOptions, text: int, norm: Norm = BatchNorm) -> MakeUpBlock:
    style = settings.noise + text if settings.modulated else None
    words = text if settings.word_cues else None
    return partial(ModulatedUpBlock, gated=settings.gated, style=style, words=words, norm=norm)


class ModulatedFirstStage(nn.Module):
    """The 4x4 map is made of the condition and the style; without `seed_text`, of the style's latent vector only."""

    def __init__(self, settings: BlockOptions, side: int, style: int, up_block: MakeUpBlock) -> None:
        super().__init__()
        widths = first_stage_widths(settings, side)
        self.seed_width = style if settings.seed_text else settings.noise
        self.linear = nn.Linear(settings.condition + self.seed_width, 2 * widths[0] * 4 * 4, bias=False)
        self.norm = nn.BatchNorm1d(2 * widths[0] * 4 * 4)
        self.blocks = nn.ModuleList(up_block(*pair) for pair in pairwise(widths))

    def forward(self, text: TextFeatures, condition: Tensor, style: Tensor) -> Tensor:
        hidden = self.linear(torch.cat([condition, style[:, : self.seed_width]], dim=1))
        hidden = seed_map(F.glu(self.norm(hidden), dim=1))
        for block in self.blocks:
            hidden = block(hidden, style, text)
        return hidden


class ModulatedNextStage(nn.Module):
    def __init__(self, refiner: Refiner, residual_blocks: int, outputs: int, up_block: MakeUpBlock) -> None:
        super().__init__()
        self.refiner = refiner
        self.residual = nn.Sequential(*(ResidualBlock(refiner.width) for _ in range(residual_blocks)))
        self.up = up_block(refiner.width, outputs)

    def forward(
        self, hidden: Tensor, text: TextFeatures, condition: Tensor, style: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        hidden, attention = refine(self.refiner, hidden, text, condition)
        return self.up(self.residual(hidden), style, text), attention


class ModulatedGenerator(MultiStageGenerator):
    first: nn.Module
    Options: ClassVar[type[ModulatedOptions]] = ModulatedOptions

    def __init__(self, settings: ModulatedOptions, size: int, text: int, norm: Norm = BatchNorm) -> None:
        super().__init__(settings, size, text)
        refiner = refiner_of(settings)
        up_block = up_blocks(settings, text, norm)
        style = settings.noise + text if settings.modulated else settings.noise
        self.conditioning = conditioning(settings, text, gated=True)
        self.first = ModulatedFirstStage(settings, stage_sides(settings, size)[0], style, up_block)
        self.later = nn.ModuleList(
            ModulatedNextStage(refiner(slot), settings.residual_blocks, outputs, up_block)
            for slot, outputs in later_stages(settings, size, text)
        )
        with_images = settings.widths if settings.side_pictures else settings.widths[-1:]
        self.to_rgb = nn.ModuleList(conv3x3(width, 3) for width in with_images)
        if settings.orthogonal:
            initialise_orthogonally(self)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        style = self.style(text, latent)
        hidden = [self.first(text, condition.sample, style)]
        attention = []
        for stage in self.later:
            refined, word_maps = stage(hidden[-1], text, condition.sample, style)
            hidden.append(refined)
            if word_maps is not None:
                attention.append(word_maps)
        return Generated(self.images(hidden), attention, condition)

    def style(self, text: TextFeatures, latent: Tensor) -> Tensor:
        if not self.settings.modulated:
            return latent
        return torch.cat([latent, self.settings.style_text * unit(text.sentence)], dim=1)

    def images(self, hidden: Sequence[Tensor]) -> list[Tensor]:
        """From the hidden images of all stages."""
        with_images = hidden[-len(self.to_rgb) :]
        return [to_rgb(features).tanh() for to_rgb, features in zip(self.to_rgb, with_images, strict=True)]

    @classmethod
    def sizes(cls, settings: ModulatedOptions, size: int) -> list[int]:
        return super().sizes(settings, size) if settings.side_pictures else [size]

    @classmethod
    def reads_words(cls, settings: ModulatedOptions) -> bool:
        return super().reads_words(settings) or settings.word_cues


class ConditionalStackedGenerator(ConditionalGenerator[Extra], ModulatedGenerator):
    """One that builds on AttnGAN's stages."""
