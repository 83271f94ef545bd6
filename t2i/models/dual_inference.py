"""Dual adversarial inference (Lao et al. 2019): an encoder finds an image's style z and its content c again.

Three discriminators beside the usual one judge pairs: (image, z), (image, c), and (image, its reconstruction).
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Conditioned, Generated, Narrowing, conditioning, register_generator
from mirrorlab.t2i.losses.adversarial import g_criterion, real_against_fake
from mirrorlab.t2i.losses.base import d_loss, g_loss
from mirrorlab.t2i.models.bigan import InvertibleGenerator, PairDiscriminator, Synthesis, image_encoder, redrawn
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep


class DualDiscriminator(PairDiscriminator):
    apart = True

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.from_twins = image_encoder(size, max(settings.discriminator.width // 2, 1), 1, channels=6, spectral=True)

    def twins(self, images: Tensor, others: Tensor) -> Tensor:
        """Logits that the two are one image."""
        return self.from_twins(torch.cat([images, others.to(images.dtype)], dim=1))


@register_generator("dual-inference")
class DualInferenceGenerator(InvertibleGenerator):
    extra_discriminator = DualDiscriminator

    class Options(Conditioned, Narrowing):
        pass

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.conditioning = conditioning(settings, text)
        self.synthesis = Synthesis(settings, size, settings.noise + settings.condition)
        self.encoder = image_encoder(size, settings.widths[0], settings.noise + settings.condition)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        code = torch.cat([latent, condition.sample], dim=1)
        return Generated([self.decode(code)], condition=condition, code=code)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def decode(self, code: Tensor) -> Tensor:
        return self.synthesis(code)


@d_loss("image_cycle", only_for=DualInferenceGenerator)
def d_image_cycle(step: GanStep) -> Tensor:
    judge = cast(DualDiscriminator, step.networks.discriminator.judge)
    real = step.batch.images
    return real_against_fake(step, [(judge.twins(real, real), judge.twins(real, step.once(redrawn).detach()))])


@g_loss("image_cycle", only_for=DualInferenceGenerator, trained_by="image_cycle")
def g_image_cycle(step: GanStep) -> Tensor:
    judge = cast(DualDiscriminator, step.networks.discriminator.judge)
    return g_criterion(step, judge.twins(step.batch.images, step.once(redrawn)))
