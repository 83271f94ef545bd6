"""The generator of mirrorgan-latent: a prior draws an image's code from the caption, and a decoder draws the image.

    code  = prior(words, noise)     `prior.py`
    image = decoder(code, z)        `decoder.py`

The decoder learns on the codes of real images (`code.py`), and never sees a caption.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image.cache import Rows
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generated, Generator, ImageLoss, register_generator
from mirrorlab.t2i.base.stages import RunData, StepAt, Uncaptioned
from mirrorlab.t2i.losses.base import G_LOSSES
from mirrorlab.t2i.models.latent.code_stage import CODE_STAGE, codes_at, real_codes
from mirrorlab.t2i.models.latent.decoder import Decoder
from mirrorlab.t2i.models.latent.editing import CodeEditor
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.models.latent.prior import HEAD_WIDTH, Prior
from mirrorlab.t2i.models.latent.prior_stage import PRIOR_STAGE
from mirrorlab.t2i.models.latent.starter import adapted_decoder, why_not_adaptable
from mirrorlab.t2i.models.latent.step import ReconstructionStep, reconstruction_steps
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.job import Phase


@register_generator("latent")
class LatentGenerator(Generator):
    pre_stages = (CODE_STAGE, PRIOR_STAGE)
    keeps_framing = True  # the prior learns the codes of whole squares
    steerable = has_likelihood = takes_starter = learns_from_uncaptioned = True
    guidance: float
    attends = True
    needs_words = False
    Options = LatentOptions

    def __init__(self, settings: LatentOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.prior = Prior(settings.prior, settings.code, text)
        self.decoder = Decoder(settings, size, text).requires_grad_(not settings.frozen_decoder)
        self.noise_width = self.decoder.noise_width + settings.prior.sampling_steps * settings.code.width
        self.truncated_width = self.noise_width
        self.guidance = settings.prior.guidance

    def forward(self, text: TextFeatures, noise: Tensor) -> Generated:
        return self.steered(text, noise, None, 0.0)

    def steered(self, text: TextFeatures, noise: Tensor, loss: ImageLoss | None, strength: float) -> Generated:
        """With guidance by a `loss` on the decoded estimate of the code (Bansal et al. 2023).

        A correction goes down that loss's gradient, and has `strength` as its root mean square.
        """
        of_decoder, of_prior = self._split(noise)

        @torch.enable_grad()
        def steer(code: Tensor) -> Tensor:
            assert loss is not None
            probe = code.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(self.decoder.decode(probe, of_decoder).images[-1]).sum(), probe)
            return code - strength * code.shape[1] ** 0.5 * F.normalize(gradient, dim=1)

        code, word_maps = self.prior.sample(text, of_prior, self.guidance, steer if strength else None)
        return replace(self.decoder.decode(code, of_decoder), attention=[word_maps])

    def sample_for_training(self, text: TextFeatures) -> Generated:
        """Cheaper than `sample`, and with a short path for the gradient to the prior."""
        of_decoder, of_prior = self._split(self.noise_for(len(text.sentence), text.sentence.device))
        code, word_maps = self.prior.sample_for_training(text, of_prior[:, 0])
        return replace(self.decoder.decode(code, of_decoder), attention=[word_maps])

    def _split(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The decoder's noise, and the prior's [B, steps, K]."""
        own = self.decoder.noise_width
        return noise[:, :own], noise[:, own:].unflatten(1, (-1, self.settings.code.width))

    def editor(self, trained: Callable[[str], Any]) -> CodeEditor:
        return CodeEditor(self.prior, self.decoder, self.guidance, trained)

    def likelihood(self, run: RunData) -> Callable[[Rows, TextFeatures], Tensor]:
        codes = real_codes(run)
        return lambda rows, text: self.prior.errors(codes_at(codes, rows), text)

    def take_earlier_stages(self, run: RunData, settings: GanSettings) -> None:
        if PRIOR_STAGE.wanted(settings):
            self.prior.load_state_dict(run.components.trained("prior").state_dict())

    def why_not_starter(self, starter: Self) -> str | None:
        return why_not_adaptable(starter.decoder, self.decoder)

    def starter_weights(self, starter: Callable[[str], Any], run: RunData) -> dict[str, Tensor]:
        return {f"decoder.{name}": tensor for name, tensor in adapted_decoder(starter, run, self.decoder).items()}

    def make_step(self, plain: StepAt, run: RunData, settings: GanSettings, uncaptioned: Uncaptioned) -> StepAt:
        return reconstruction_steps(plain, run, settings, uncaptioned)

    @classmethod
    def phases(cls, settings: GanSettings, plain: Phase) -> list[Phase]:
        """The prior learns by flow matching, and by the gradient that the losses on generated images left it."""
        decoder, prior = (f"{plain.trains[0]}.{part}" for part in ("decoder", "prior"))
        options = LatentOptions.of(settings.generator)
        of_prior = Phase("prior", [prior], {"flow": (1.0, ReconstructionStep.flow_loss)}, options.prior.optimiser)
        if settings.prior.frozen:
            return [replace(plain, trains=[decoder])]
        if not options.frozen_decoder:
            return [replace(plain, trains=[decoder], also_reaches=[prior]), of_prior]
        of_samples = {name: term for name, term in plain.terms.items() if G_LOSSES[name].from_text}
        return [replace(of_prior, terms={**of_prior.terms, **of_samples}, lazy=plain.lazy, until=plain.until)]

    @classmethod
    def is_adversarial(cls, settings: LatentOptions) -> bool:
        return not settings.frozen_decoder

    @classmethod
    def sizes(cls, settings: LatentOptions, size: int) -> list[int]:
        return Decoder.sizes(LatentOptions.of(settings).at_size(size), size)

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        options = LatentOptions.of(settings.generator).at_size(size)
        Decoder.check(settings.model_copy(update={"generator": options}), size)
        if options.frozen_decoder and settings.prior.frozen:
            raise InputError("With the decoder and the prior both frozen, the t2i stage has nothing to train.")
        if options.prior.width % HEAD_WIDTH:
            raise InputError(f"t2i.generator.prior.width must be a multiple of {HEAD_WIDTH}, the width of a head.")
