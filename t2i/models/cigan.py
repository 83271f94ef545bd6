"""CI-GAN (Wang et al. 2021): a GAN that never sees text, its inverse, and a search of its latent space by text.

    w = mapping(z), image = synthesis(w)     learn from the unconditional discriminator alone
    w' = encoder(image)                      learns to invert them, with a cycle in the latent space
    similarity(w', sentence)                 learns on the real images' codes

To draw a caption, w starts as the most similar of several, and climbs that similarity.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.damsm import contrast, cosines
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import ExtraDiscriminator
from mirrorlab.t2i.base.generator import Generated, Narrowing, register_generator
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.losses.adversarial import g_criterion, real_against_fake
from mirrorlab.t2i.losses.base import d_loss, g_loss
from mirrorlab.t2i.models.bigan import (
    InvertibleGenerator,
    Synthesis,
    drawn_code,
    image_encoder,
    inferred,
    mlp,
    reconstruction_error,
)
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered
from mirrorlab.training.options import Ignored

SHARPNESS = 10.0
STARTS = 128
SEARCH_STEPS = 4
SEARCH_STRIDE = 0.1  # the root mean square of a step


class LatentDiscriminator(ExtraDiscriminator):
    """Tells the mapping's codes from inverted ones."""

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.logits = mlp(settings.generator.noise, 1)


@register_generator("inverted")
class CIGANGenerator(InvertibleGenerator):
    conditions = 0
    extra_discriminator = LatentDiscriminator

    class Options(Narrowing):
        categorical: Ignored[bool] = False

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.noise_width = self.truncated_width = STARTS * settings.noise
        self.mapping = mlp(settings.noise, settings.noise)
        self.synthesis = Synthesis(settings, size, settings.noise)
        self.encoder = image_encoder(size, settings.widths[0], settings.noise)
        self.from_code = nn.Linear(settings.noise, 4 * settings.noise)
        self.from_sentence = mlp(text, 4 * settings.noise)

    def forward(self, text: TextFeatures, noise: Tensor) -> Generated:
        latents = noise.unflatten(1, (STARTS, -1))
        if self.training:
            code = self.map(latents[:, 0])
        else:
            code = self.search(self.map(latents), self.normalised(text).sentence)
        return Generated([self.synthesis(code)], code=code)

    def map(self, latent: Tensor) -> Tensor:
        return unit(latent + self.mapping(latent))

    def encode(self, images: Tensor) -> Tensor:
        return unit(self.encoder(images))

    def decode(self, code: Tensor) -> Tensor:
        """The gradient passes to the code, and leaves the synthesis as it is."""
        weights = {name: weight.detach() for name, weight in self.synthesis.named_parameters()}
        return torch.func.functional_call(self.synthesis, weights, (code,))

    def embed(self, code: Tensor) -> Tensor:
        return self.from_code(code).tanh()

    def search(self, starts: Tensor, sentence: Tensor) -> Tensor:
        """From [B, STARTS, K]. The cosine's gradient is written out, so that it needs no autograd."""
        wanted = F.normalize(self.from_sentence(sentence), dim=1)
        best = (F.normalize(self.embed(starts), dim=2) @ wanted[..., None]).argmax(dim=1, keepdim=True)
        code = starts.take_along_dim(best, dim=1)[:, 0]
        for _ in range(SEARCH_STEPS):
            embedded = self.embed(code)
            found = F.normalize(embedded, dim=1)
            across = wanted - (wanted * found).sum(dim=1, keepdim=True) * found
            code = unit(code + SEARCH_STRIDE * unit((across * (1 - embedded.square())) @ self.from_code.weight))
        return code


g_loss("inversion", only_for=CIGANGenerator)(reconstruction_error)


@g_loss("latent_cycle", only_for=CIGANGenerator)
def latent_cycle(step: GanStep) -> Tensor:
    """The encoder should find the code that an image was generated from."""
    found = cast(CIGANGenerator, step.networks.generator).encode(step.generated.images[-1].detach())
    return F.mse_loss(found.float(), drawn_code(step).detach().float())


@d_loss("latent", only_for=CIGANGenerator)
def d_latent(step: GanStep) -> Tensor:
    logits = cast(LatentDiscriminator, step.networks.discriminator.judge).logits
    return real_against_fake(step, [(logits(drawn_code(step).detach()), logits(step.once(inferred).detach()))])


@g_loss("latent", only_for=CIGANGenerator, trained_by="latent")
def g_latent(step: GanStep) -> Tensor:
    return g_criterion(step, cast(LatentDiscriminator, step.networks.discriminator.judge).logits(step.once(inferred)))


@g_loss("alignment", only_for=CIGANGenerator)
def alignment(step: GanStep) -> Tensor:
    generator = cast(CIGANGenerator, step.networks.generator)
    sentences = gathered(generator.from_sentence(generator.normalised(step.text).sentence))
    return contrast(SHARPNESS * cosines(generator.embed(step.once(inferred).detach()), sentences), step.batch.alike)
