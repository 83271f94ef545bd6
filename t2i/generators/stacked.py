"""The generator of StackGAN++, AttnGAN, DM-GAN and MirrorGAN. In AttnGAN's notation (equation 1):

    c   = F_ca(sentence)                        `conditioning`; with the text encoder, MirrorGAN's STEM
    h_0 = F_0(z, c)                             `first`
    h_i = F_i(h_i-1, F_attn(words, h_i-1))      `later`
    x_i = G_i(h_i)                              `to_rgb`

The four differ only in F_attn, the refiner. In `attention.py` it is `JointConvolution` for StackGAN++,
`WordAttention` for AttnGAN, `DynamicMemory` for DM-GAN and `GLAM` for MirrorGAN.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import Refiner, refine, refiner_of
from mirrorlab.t2i.generators.base import Generated, conditioning, register_generator, stage_sides
from mirrorlab.t2i.generators.multistage import MultiStageGenerator, first_stage_widths, later_stages
from mirrorlab.t2i.layers import ResidualBlock, conv3x3, glu, initialise_orthogonally, seed_map
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.t2i.settings import GeneratorSettings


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
    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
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
