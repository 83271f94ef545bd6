"""Das and Saha 2021: an autoencoder of images and one of captions, whose spaces are joined without pairs.

Two maps lead from each space into the other. They learn by the maximum mean discrepancy (MMD) between whole batches,
so no loss knows which caption went with which image. The captions' autoencoder is the run's text encoder with
`shared_encoders/text/decoder.py`.
"""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generated, Narrowing, register_generator
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.models.bigan import (
    InvertibleGenerator,
    Synthesis,
    drawn_code,
    image_encoder,
    inferred,
    mlp,
    reconstruction_error,
)
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered
from mirrorlab.training.settings import Width

BANDWIDTHS = (0.125, 0.5, 2.0)  # of the Gaussian kernels, for vectors with a mean square of 1


@register_generator("autoencoder")
class AutoencoderGenerator(InvertibleGenerator):
    conditions = 0

    class Options(Narrowing):
        condition: Width = 100  # of an image's code

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.encoder = image_encoder(size, settings.widths[0], settings.condition)
        self.synthesis = Synthesis(settings, size, settings.condition)
        self.to_images = mlp(text + settings.noise, settings.condition)
        self.to_texts = mlp(settings.condition, text)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        """In training the discriminator sharpens the decoder, and does not reach the map."""
        code = unit(self.to_images(torch.cat([unit(text.sentence), latent], dim=1)))
        return Generated([self.decode(code.detach() if self.training else code)], code=code)

    def encode(self, images: Tensor) -> Tensor:
        return unit(self.encoder(images))

    def decode(self, code: Tensor) -> Tensor:
        return self.synthesis(code)


def squared_mmd(first: Tensor, second: Tensor) -> Tensor:
    """The unbiased estimate (Gretton et al. 2012), of two samples [N, K]."""

    def kernel(rows: Tensor, columns: Tensor) -> Tensor:
        distances = (rows[:, None] - columns).float().square().mean(dim=2)
        return torch.stack([(-distances / width).exp() for width in BANDWIDTHS]).mean(dim=0)

    def within(rows: Tensor) -> Tensor:
        return (kernel(rows, rows).sum() - len(rows)) / (len(rows) * (len(rows) - 1))

    return within(first) + within(second) - 2 * kernel(first, second).mean()


g_loss("autoencoder", only_for=AutoencoderGenerator)(reconstruction_error)


@g_loss("mmd", only_for=AutoencoderGenerator)
def mmd(step: GanStep) -> Tensor:
    """Mapped captions should be spread as images are, and mapped images as captions are."""
    codes = step.once(inferred).detach()
    as_texts = unit(cast(AutoencoderGenerator, step.networks.generator).to_texts(codes))
    to_images = squared_mmd(gathered(drawn_code(step)), gathered(codes))
    return to_images + squared_mmd(gathered(as_texts), gathered(unit(step.text.sentence)))


@g_loss("text_cycle", only_for=AutoencoderGenerator)
def text_cycle(step: GanStep) -> Tensor:
    """Through both maps a caption should come back, or else the first could ignore it."""
    back = unit(cast(AutoencoderGenerator, step.networks.generator).to_texts(drawn_code(step)))
    return F.mse_loss(back.float(), unit(step.text.sentence).float())
