"""alignDRAW (Mansimov et al. 2016): a recurrent variational autoencoder adds patches to a canvas while it reads words.

It has no discriminator. In training, an inference network reads the real image and proposes each step's latent vector.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Discriminator, Head, register_discriminator
from mirrorlab.t2i.base.generator import Generated, Generator, register_generator
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.settings import GanSettings, GeneratorOptions
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.devices import laid_out
from mirrorlab.training.options import Ignored
from mirrorlab.training.settings import Few

WINDOW = 9  # the side of a patch


class Window(NamedTuple):
    """DRAW's grid of Gaussian filters (Gregor et al. 2015, section 3.2)."""

    down: Tensor  # [B, 1, WINDOW, side]
    across: Tensor
    intensity: Tensor  # [B, 1, 1, 1]

    @classmethod
    def of(cls, parameters: Tensor, side: int) -> "Window":
        """Of [B, 5]: the centre, and the logarithms of the stride, the deviation and the intensity."""
        centre, stride, deviation, intensity = parameters.float()[..., None, None].split([2, 1, 1, 1], dim=1)
        taps = torch.linspace(-0.5, 0.5, WINDOW, device=centre.device)[:, None]
        means = (centre + 1) / 2 + taps * stride.exp()  # [B, 2, WINDOW, 1], as shares of the side
        pixels = torch.linspace(0, 1, side, device=centre.device)
        filters = (-0.5 * ((pixels - means) * 2 * WINDOW / deviation.exp()).square()).exp()
        filters = filters / filters.sum(dim=-1, keepdim=True).clamp(min=1e-4)
        return cls(filters[:, :1], filters[:, 1:], intensity.exp())

    def read(self, images: Tensor) -> Tensor:
        return (self.intensity * (self.down @ images @ self.across.mT)).flatten(1)

    def write(self, patch: Tensor) -> Tensor:
        """Scaled so that a patch that spans the canvas keeps its values."""
        gain = (self.down.shape[-1] / WINDOW) ** 2
        return gain * self.down.mT @ patch.unflatten(1, (3, WINDOW, WINDOW)) @ self.across / self.intensity


@register_generator("align-draw")
class AlignDraw(Generator):
    """The first of its `widths` is that of both LSTMs."""

    conditions = 0
    attends = True

    class Options(GeneratorOptions):
        glimpses: Few = 32
        """The number of steps in which patches are added to the canvas."""
        categorical: Ignored[bool] = False

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.size = size
        self.noise_width = self.truncated_width = settings.glimpses * settings.noise
        hidden = settings.widths[0]
        self.word_key = nn.Linear(text, hidden)
        self.word_query = nn.Linear(hidden, hidden, bias=False)
        self.word_energy = nn.Linear(hidden, 1, bias=False)
        self.decoder = nn.LSTMCell(settings.noise + text, hidden)
        self.encoder = nn.LSTMCell(6 * WINDOW**2 + hidden, hidden)
        self.to_prior, self.to_posterior = (nn.Linear(hidden, 2 * settings.noise) for _ in range(2))
        self.to_reading, self.to_writing = (nn.Linear(hidden, 5) for _ in range(2))
        self.to_patch = nn.Linear(hidden, 3 * WINDOW**2)

    def draw(self, text: TextFeatures, noise: Tensor, real: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The canvas's logits [B, 3, H, W]; and, given `real` images in [0, 1], the posterior's KL divergence [B]."""
        keys = self.word_key(text.words)
        canvas = noise.new_zeros(len(noise), 3, self.size, self.size)
        decoder = encoder = (noise.new_zeros(len(noise), self.decoder.hidden_size),) * 2
        divergence = noise.new_zeros(len(noise))
        for own in noise.chunk(self.settings.glimpses, dim=1):
            mean, log_deviation = self.to_prior(decoder[0]).float().tanh().chunk(2, dim=1)
            if real is not None:
                prior = torch.distributions.Normal(mean, log_deviation.exp(), validate_args=False)
                seen = Window.of(self.to_reading(decoder[0]), self.size).read(
                    torch.cat([real, real - canvas.sigmoid()], 1)
                )
                encoder = self.encoder(torch.cat([seen, decoder[0]], dim=1), encoder)
                mean, log_deviation = self.to_posterior(encoder[0]).float().chunk(2, dim=1)
                posterior = torch.distributions.Normal(mean, log_deviation.exp(), validate_args=False)
                divergence = divergence + torch.distributions.kl_divergence(posterior, prior).sum(dim=1)
            scores = self.word_energy((keys + self.word_query(decoder[0])[:, None]).tanh())  # the alignment, [B, T, 1]
            aligned = (scores.masked_fill(~text.mask[..., None], -torch.inf).softmax(dim=1) * text.words).sum(dim=1)
            decoder = self.decoder(torch.cat([mean + log_deviation.exp() * own, aligned], dim=1), decoder)
            canvas = canvas + Window.of(self.to_writing(decoder[0]), self.size).write(self.to_patch(decoder[0]))
        return canvas, divergence

    def forward(self, text: TextFeatures, noise: Tensor) -> Generated:
        return Generated([laid_out(2 * self.draw(self.normalised(text), noise)[0].sigmoid() - 1)])


@g_loss("elbo", only_for=AlignDraw)
def negative_elbo(step: GanStep) -> Tensor:
    """Of Bernoulli pixels, in nats for each."""
    generator = cast(AlignDraw, step.networks.generator)
    real = (step.batch.images.contiguous() + 1) / 2
    logits, divergence = generator.draw(
        generator.normalised(step.text), generator.noise_for(len(real), real.device), real
    )
    return F.binary_cross_entropy_with_logits(logits.float(), real) + divergence.mean() / real[0].numel()


@register_discriminator("none")
class NoDiscriminator(Discriminator):
    serves = frozenset()
    learns = False

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return []

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        for name in (name for name, weight in settings.discriminator.losses.items() if weight):
            raise InputError(f"There is no discriminator. Set t2i.discriminator.losses.{name}=0.")
