"""Bridge-GAN (Yuan and Peng 2019): the text must be recoverable from StyleGAN's w, and from the image.

As in InfoGAN, each mutual information is bounded by the likelihood of a Gaussian, which is a squared error.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Features, Head
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.models.stylegan import StyleGenerator
from mirrorlab.t2i.step import GanStep


@register_generator("bridge")
class BridgeGenerator(StyleGenerator):
    own_losses = ("transition",)

    def __init__(self, settings: StyleGenerator.Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.to_text = nn.Linear(self.style_width, text)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        generated = super().generate(text, latent, noises)
        return replace(
            generated, losses={"transition": F.mse_loss(self.to_text(generated.code).float(), unit(text.sentence))}
        )


def _information(step: GanStep, heads: Iterable[tuple[Head, Features]]) -> Tensor:
    sentence = unit(step.sentence_embedding).float()
    return total(F.mse_loss(head.embed(features).float(), sentence) for head, features in heads)


@d_loss("information")
def d_information(step: GanStep) -> Tensor:
    return _information(step, ((head, real) for head, real, _ in step.d_features("information")))


@g_loss("information", trained_by="information")
def g_information(step: GanStep) -> Tensor:
    return _information(step, step.g_features("information"))
