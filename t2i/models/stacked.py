"""StackGAN++ (Zhang et al. 2018), whose generator and discriminators AttnGAN, DM-GAN and MirrorGAN share.

In AttnGAN's notation (equation 1):

    c   = F_ca(sentence)                        `conditioning`; with the text encoder, MirrorGAN's STEM
    h_0 = F_0(z, c)                             `first`
    h_i = F_i(h_i-1, F_attn(words, h_i-1))      `later`
    x_i = G_i(h_i)                              `to_rgb`

The four differ only in F_attn, the refiner. It is `JointConvolution` here, `WordAttention` in `attngan.py`,
`DynamicMemory` in `dmgan.py` and `GLAM` in `mirrorgan.py`.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import REFINERS, Refiner, Slot, refine
from mirrorlab.t2i.base.discriminator import Classifying, Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.base.generator import Generated, Generator, conditioning, generator_class, register_generator
from mirrorlab.t2i.base.multistage import MultiStageGenerator, first_stage_widths, later_stages, refiner_of, stage_sides
from mirrorlab.t2i.layers import ResidualBlock, conv3x3, doublings, glu, initialise_orthogonally, joined, seed_map
from mirrorlab.t2i.losses.base import g_loss, total
from mirrorlab.t2i.models.modulated import ModulatedGenerator, ModulatedOptions
from mirrorlab.t2i.ops.convolutions import Convolution, UpConvolution
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep


class UpBlock(nn.Module):
    """[B, inputs, H, W] to [B, outputs, 2H, 2W]: upsampling, a 3x3 convolution, batch normalisation and a GLU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = UpConvolution(inputs, 2 * outputs)
        self.norm = BatchNorm(2 * outputs)

    def forward(self, hidden: Tensor) -> Tensor:
        return glu(self.norm(self.conv(hidden)))


class FirstStage(nn.Module):
    """F_0: the condition and the latent vector become a 4x4 map, which is doubled to the first image's side."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, 2 * widths[0] * 4 * 4, bias=False)
        self.norm = nn.BatchNorm1d(2 * widths[0] * 4 * 4)
        self.blocks = nn.Sequential(*(UpBlock(*pair) for pair in pairwise(widths)))

    def forward(self, condition: Tensor, latent: Tensor) -> Tensor:
        hidden = self.linear(torch.cat([condition, latent], dim=1))
        hidden = F.glu(self.norm(hidden), dim=1)
        return self.blocks(seed_map(hidden))


class NextStage(nn.Module):
    """F_i: the refiner brings in the text, residual blocks mix it with the hidden image, and the side doubles."""

    def __init__(self, refiner: Refiner, residual_blocks: int, outputs: int) -> None:
        super().__init__()
        self.refiner = refiner
        self.residual = nn.Sequential(*(ResidualBlock(refiner.width) for _ in range(residual_blocks)))
        self.up = UpBlock(refiner.width, outputs)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden, attention = refine(self.refiner, hidden, text, condition)
        return self.up(self.residual(hidden)), attention


@register_generator("stacked")
class StackedGenerator(MultiStageGenerator):
    Options = ModulatedOptions

    def __init__(self, settings: ModulatedOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        refiner = refiner_of(settings)
        first_side = stage_sides(settings, size)[0]
        self.conditioning = conditioning(settings, text, gated=True)
        self.first = FirstStage(settings.condition + settings.noise, first_stage_widths(settings, first_side))
        self.later = nn.ModuleList(
            NextStage(refiner(slot), settings.residual_blocks, outputs)
            for slot, outputs in later_stages(settings, size, text)
        )
        self.to_rgb = nn.ModuleList(conv3x3(width, 3) for width in settings.widths)
        initialise_orthogonally(self)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        hidden = [self.first(condition.sample, latent)]  # each [B, C, H, W]
        attention = []  # each [B, T, H, W]
        for stage in self.later:
            refined, word_maps = stage(hidden[-1], text, condition.sample)
            hidden.append(refined)
            if word_maps is not None:
                attention.append(word_maps)
        images = [to_rgb(features).tanh() for to_rgb, features in zip(self.to_rgb, hidden, strict=True)]
        return Generated(images, attention, condition)

    @classmethod
    def variant(cls, settings: ModulatedOptions) -> type[Generator]:
        """The options that depart from the papers are those of `modulated.py`."""
        as_published = settings.gated and settings.side_pictures and settings.orthogonal
        return ModulatedGenerator if settings.modulated or settings.word_cues or not as_published else cls


@REFINERS.register("joint")
class JointConvolution(Refiner):
    """StackGAN++: the condition is appended at every pixel."""

    reads_words = False

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.width = hidden = slot.hidden
        self.mix = nn.Sequential(conv3x3(hidden + slot.condition, 2 * hidden), BatchNorm(2 * hidden))

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, None]:
        return glu(self.mix(joined(hidden, condition))), None


def _layer(inputs: int, outputs: int, stride: int, spectral: bool, first: bool = False) -> nn.Sequential:
    convolution = Convolution(inputs, outputs, 2 + stride, stride, bias=spectral)
    nn.init.orthogonal_(convolution.weight)
    norm = [] if spectral or first else [BatchNorm(outputs)]
    return nn.Sequential(
        spectral_norm(convolution) if spectral else convolution, *norm, nn.LeakyReLU(0.2, inplace=True)
    )


class StackedHead(Head):
    """StackGAN++'s discriminator for one image size: halve to 4x4, then narrow back to eight times the width."""

    body: nn.Sequential
    serves = frozenset({"unconditional", "conditional", "interpolation", "class", "siamese"})

    def __init__(self, size: int, width: int, text: int, spectral: bool = False, classes: int = 0) -> None:
        super().__init__()
        widths = [width << n for n in range(doublings(size))]
        self.widths = widths
        channels = min(widths[-1], 8 * width)
        self.body = nn.Sequential(
            _layer(3, width, 2, spectral, first=True),
            *(_layer(*pair, 2, spectral) for pair in pairwise(widths)),
            *(_layer(*pair, 1, spectral) for pair in pairwise(widths[:2:-1])),
        )
        self.joint = _layer(channels + text, channels, 1, spectral)
        # The layers that give logits, under the names that stored weights have: unconditional, and conditional.
        self.verdicts = nn.ModuleDict({name: nn.Linear(16 * channels, 1) for name in ("alone", "paired")})
        if classes:
            self.verdicts["class"] = nn.Linear(16 * channels, classes)
        initialise_orthogonally(self.verdicts)

    def unconditional(self, features: Features) -> Tensor:
        return self.verdicts["alone"](features.last.flatten(1))

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        return self.verdicts["paired"](self.joint(joined(features.last, sentence)).flatten(1))

    def classify(self, features: Features) -> Tensor:
        return self.verdicts["class"](features.last.flatten(1))


@register_discriminator("stacked")
class StackedDiscriminator(Discriminator):
    serves = StackedHead.serves

    class Options(Classifying):
        spectral: bool = False
        """Spectral in place of batch normalisation."""

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        settings = self.settings
        return [StackedHead(size, settings.width, text, settings.spectral, settings.classes) for size in sizes]


def _check_colour(settings: GanSettings, size: int) -> None:
    if len(generator_class(settings.generator).sizes(settings.generator, size)) < 2:
        raise InputError("The colour loss compares stages that train together, and this generator has only one.")


@g_loss("colour", _check_colour)
def colour_consistency(step: GanStep) -> Tensor:
    """StackGAN++: each stage's pixels should have the mean and covariance of the stage before."""
    moments = []
    for images in step.generated.images:
        pixels = images.flatten(2)  # [B, 3, H W]
        mean = pixels.mean(dim=2, keepdim=True)
        moments.append((mean, (pixels - mean) @ (pixels - mean).mT / pixels.shape[2]))
    return total(
        F.mse_loss(after[0], before[0].detach()) + 5 * F.mse_loss(after[1], before[1].detach())
        for before, after in pairwise(moments)
    )
