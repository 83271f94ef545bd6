"""DF-GAN (Tao et al. 2022): one stage with the text fused in before every convolution, and a one-way discriminator."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.base.generator import Generated, Generator, register_generator
from mirrorlab.t2i.layers import conv3x3, doublings, joined, seed_map
from mirrorlab.t2i.losses.base import d_loss, total
from mirrorlab.t2i.ops.convolutions import Convolution, UpConvolution
from mirrorlab.t2i.settings import DiscriminatorOptions, GeneratorOptions
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.settings import Factor


def predictor(style: int, hidden: int, channels: int, initially: float) -> nn.Sequential:
    """Of a scale or a shift for each channel, which at first does not depend on the style."""
    last = nn.Linear(hidden, channels)
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, initially)
    return nn.Sequential(nn.Linear(style, hidden), nn.ReLU(), last)


class Fusion(nn.Module):
    """The DFBlock: two rounds of an affine transformation of each channel and a leaky ReLU."""

    def __init__(self, style: int, channels: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(predictor(style, channels, channels, 1.0) for _ in range(2))
        self.shifts = nn.ModuleList(predictor(style, channels, channels, 0.0) for _ in range(2))

    def forward(self, hidden: Tensor, style: Tensor) -> Tensor:
        for scale, shift in zip(self.scales, self.shifts, strict=True):
            affine = torch.addcmul(shift(style)[..., None, None], hidden, scale(style)[..., None, None])
            hidden = F.leaky_relu(affine, 0.2, inplace=True)
        return hidden


class FusionBlock(nn.Module):
    """Fusion and the shortcut work pixel by pixel, so they are done before the doubling, at a quarter of the cost."""

    def __init__(self, style: int, inputs: int, outputs: int, doubles: bool = True) -> None:
        super().__init__()
        self.doubles = doubles
        self.before = Fusion(style, inputs)
        self.between = Fusion(style, outputs)
        self.up = UpConvolution(inputs, outputs, bias=True) if doubles else Convolution(inputs, outputs, 3, bias=True)
        self.conv = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, hidden: Tensor, style: Tensor) -> Tensor:
        residual = self.conv(self.between(self.up(self.before(hidden, style)), style))
        shortcut = self.shortcut(hidden)
        return (F.interpolate(shortcut, scale_factor=2) if self.doubles else shortcut) + residual


def channels_of(width: int, blocks: int) -> list[int]:
    """Before the first block and after each: they halve down to `width`, from at most eight times that."""
    return [width << min(n, 3) for n in range(blocks, -1, -1)]


@register_generator("deep-fusion")
class DFGANGenerator(Generator):
    conditions = 0
    Options = GeneratorOptions

    def __init__(self, settings: GeneratorOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = channels_of(settings.widths[0], doublings(size))
        self.linear = nn.Linear(settings.noise, 16 * widths[0])
        self.blocks = nn.ModuleList(FusionBlock(settings.noise + text, *pair) for pair in pairwise(widths))
        self.to_rgb = nn.Conv2d(widths[-1], 3, 3, padding=1)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        style = torch.cat([latent, text.sentence], dim=1)
        hidden = seed_map(self.linear(latent))
        for block in self.blocks:
            hidden = block(hidden, style)
        return Generated([self.to_rgb(F.leaky_relu(hidden, 0.2)).tanh()])


class _HalvingBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        halve = nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False)
        mix = conv3x3(outputs, outputs)
        self.residual = nn.Sequential(halve, nn.LeakyReLU(0.2), mix, nn.LeakyReLU(0.2))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.gain = nn.Parameter(torch.full((1,), gain))

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(F.avg_pool2d(features, 2)) + self.gain * self.residual(features)


class OneWayHead(Head):
    """Residual blocks, and a single logit for the image and the sentence together.

    While the blocks' gains are 0, as they are at first in the paper, it sees only the image averaged to 4x4.
    """

    serves = frozenset({"conditional", "interpolation", "siamese"})

    def __init__(self, size: int, width: int, text: int, residual_gain: float) -> None:
        super().__init__()
        widths = [width << min(n, 3) for n in range(doublings(size) + 1)]
        self.body = nn.Sequential(nn.Conv2d(3, width, 3, 1, 1))
        self.body.extend(_HalvingBlock(*pair, residual_gain) for pair in pairwise(widths))
        self.joint = conv3x3(widths[-1] + text, 2 * width)
        self.verdict = nn.Linear(16 * 2 * width, 1, bias=False)  # to the logit; stored weights have this name

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        return self.verdict(F.leaky_relu(self.joint(joined(features.last, sentence)), 0.2).flatten(1))


@register_discriminator("one-way")
class DFGANDiscriminator(Discriminator):
    serves = OneWayHead.serves

    class Options(DiscriminatorOptions):
        residual_gain: Factor = 0.0
        """The gain at which the discriminator's residual branches start."""

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return [OneWayHead(size, self.settings.width, text, self.settings.residual_gain) for size in sizes]


@d_loss("gradient_penalty")
def gradient_penalty(step: GanStep) -> Tensor:
    """DF-GAN's matching-aware gradient penalty: at real pairs, the logit should be flat in image and sentence."""
    sentence = step.sentence_embedding.detach().requires_grad_()
    logits = total(head.conditional(real, sentence).sum() for head, real, _ in step.d_features("conditional"))
    gradients = torch.autograd.grad(logits, [*step.real_inputs, sentence], create_graph=True, materialize_grads=True)
    squared_norms = torch.stack([gradient.float().square().flatten(1).sum(dim=1) for gradient in gradients]).sum(dim=0)
    return squared_norms.pow(3).mean()  # the norm to the power p = 6
