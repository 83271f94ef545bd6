"""BiGAN (Donahue et al. 2017), and what the generators share that also go from an image to its latent vector."""

from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.t2i.base.discriminator import ExtraDiscriminator
from mirrorlab.t2i.base.generator import Conditioned, Generator, Narrowing, cannot_have, generator_class
from mirrorlab.t2i.layers import conv3x3, doublings, seed_map, unit
from mirrorlab.t2i.losses.adversarial import g_criterion, real_against_fake
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.losses.reconstruction import feature_error
from mirrorlab.t2i.models.modulated import ModulatedUpBlock
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep

HIDDEN = 128


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    layers = [nn.Linear(inputs, HIDDEN), nn.LeakyReLU(0.2), nn.Linear(HIDDEN, HIDDEN), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(HIDDEN, outputs))


def image_encoder(size: int, width: int, outputs: int, channels: int = 3, spectral: bool = False) -> nn.Sequential:
    """[B, channels, size, size] to [B, outputs]. From `width`, the channels double as the side halves."""
    widths = [channels, *(width << min(n, 3) for n in range(doublings(size)))]
    layers = nn.Sequential()
    for pair in pairwise(widths):
        convolution = nn.Conv2d(*pair, 4, 2, 1)
        nn.init.kaiming_normal_(convolution.weight, 0.2)
        layers.extend(nn.Sequential(spectral_norm(convolution) if spectral else convolution, nn.LeakyReLU(0.2)))
    return layers.extend(nn.Sequential(nn.Flatten(), nn.Linear(16 * widths[-1], outputs)))


class Synthesis(nn.Module):
    """A vector [B, K] to an image. It makes the first map and, as in StyleGAN, scales and shifts every block."""

    def __init__(self, settings: Narrowing, size: int, style: int) -> None:
        super().__init__()
        widths = [min(settings.widths[0] << n, settings.max_width) for n in range(doublings(size), -1, -1)]
        self.seed = nn.Sequential(
            nn.Linear(style, 32 * widths[0], bias=False), nn.BatchNorm1d(32 * widths[0]), nn.GLU()
        )
        self.blocks = nn.ModuleList(ModulatedUpBlock(*pair, False, style, None) for pair in pairwise(widths))
        self.to_rgb = conv3x3(widths[-1], 3)

    def forward(self, style: Tensor) -> Tensor:
        hidden = seed_map(self.seed(style))
        for block in self.blocks:
            hidden = block(hidden, style, None)
        return self.to_rgb(hidden).tanh()


class InvertibleGenerator(Generator):
    """Its `Generated.code` is the vector that `encode` finds again."""

    def encode(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, code: Tensor) -> Tensor:
        raise NotImplementedError


def inferred(step: GanStep) -> Tensor:
    """The real images' codes."""
    return cast(InvertibleGenerator, step.networks.generator).encode(step.batch.images)


def redrawn(step: GanStep) -> Tensor:
    return cast(InvertibleGenerator, step.networks.generator).decode(step.once(inferred))


def drawn_code(step: GanStep) -> Tensor:
    assert step.generated.code is not None
    return step.generated.code


def reconstruction_error(step: GanStep) -> Tensor:
    """Between the real images and their `redrawn` ones: in pixels, and in the backbone's features."""
    images = step.once(redrawn).float()
    real = step.networks.backbone(step.batch.images) if step.settings.augment.shift else step.real.features
    backbone = step.networks.backbone
    return 10 * F.mse_loss(images, step.batch.images) + feature_error(backbone, backbone(images), real)


class PairDiscriminator(ExtraDiscriminator):
    """BiGAN's (Donahue et al. 2017): tells (real image, inferred code) from (generated image, drawn code).

    The code is z and then c. It has a head for each of the two if they are `apart`, and otherwise one for both.
    """

    apart = False

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        parts = [settings.generator.noise, Conditioned.of(settings.generator).condition]
        self.parts = parts if self.apart else [sum(parts)]
        self.from_image = image_encoder(size, max(settings.discriminator.width // 2, 1), HIDDEN, spectral=True)
        self.from_codes = nn.ModuleList(nn.Linear(part, HIDDEN) for part in self.parts)
        self.heads = nn.ModuleList(mlp(3 * HIDDEN, 1) for _ in self.parts)

    def pairs(self, images: Tensor, code: Tensor) -> list[Tensor]:
        """Each head's logits."""
        seen = unit(self.from_image(images))
        codes = (layer(part) for layer, part in zip(self.from_codes, code.split(self.parts, dim=1), strict=True))
        return [head(torch.cat([seen, one, seen * one], dim=1)) for head, one in zip(self.heads, codes, strict=True)]


def _check_pairs(settings: GanSettings, size: int) -> None:
    if not issubclass(generator_class(settings.generator).extra_discriminator or object, PairDiscriminator):
        raise cannot_have(settings, "inference")


@d_loss("inference", _check_pairs)
def d_inference(step: GanStep) -> Tensor:
    judge = cast(PairDiscriminator, step.networks.discriminator.judge)
    of_real = judge.pairs(step.batch.images, step.once(inferred).detach())
    of_fake = judge.pairs(step.generated.images[-1].detach(), drawn_code(step).detach())
    return real_against_fake(step, zip(of_real, of_fake, strict=True))


@g_loss("inference", _check_pairs, trained_by="inference")
def g_inference(step: GanStep) -> Tensor:
    """The encoder and the generator each want their pairs taken for the other's."""
    judge = cast(PairDiscriminator, step.networks.discriminator.judge)
    of_real = judge.pairs(step.batch.images, step.once(inferred))
    of_fake = judge.pairs(step.generated.images[-1], drawn_code(step).detach())
    return total(g_criterion(step, logits) for logits in (*of_fake, *(-logits for logits in of_real)))
