"""The step of a latent generator. Its decoder redraws real images from their codes, so each has a real twin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch
from mirrorlab.t2i import augment
from mirrorlab.t2i.base.discriminator import View
from mirrorlab.t2i.base.generator import Generated
from mirrorlab.t2i.base.stages import RunData, StepAt, Uncaptioned
from mirrorlab.t2i.models.latent.code import CodeEncoder, nested_dropout
from mirrorlab.t2i.models.latent.code_stage import codes_at, real_codes
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.models.latent.prior_stage import PriorBatch, prior_batches
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import drawn


@dataclass(frozen=True)
class CodeStep(GanStep):
    """The discriminator gets the code in place of the sentence."""

    @property
    def generator(self) -> Any:
        """The `LatentGenerator` that made this step."""
        return self.networks.generator

    def _sentence(self) -> Tensor:
        assert self.generated.code is not None
        return self.generator.decoder.embed(self.generated.code.detach())


@dataclass(frozen=True)
class SampleStep(CodeStep):
    @cached_property
    def generated(self) -> Generated:
        return self.generator.sample_for_training(self.text)


@dataclass(frozen=True, kw_only=True)
class ReconstructionStep(CodeStep):
    further_updates = ("prior",)

    code_encoder: CodeEncoder
    cached_code: Tensor | None  # of the batch's images, where those are not cropped
    prior_batch: PriorBatch
    captioned: Batch  # for the prior's samples; `batch` may hold other images, which need no caption

    @cached_property
    def generated(self) -> Generated:
        images = self.batch.images
        with torch.no_grad():
            code = self.code_encoder(self._unshifted.features) if self.cached_code is None else self.cached_code
        options = self.generator.settings
        if options.code_dropout:
            code = nested_dropout(code, options.code, options.code_dropout)
        return self.generator.decoder.decode(code, self.generator.decoder.noise_for(len(images), images.device))

    @cached_property
    def from_text(self) -> GanStep:
        return SampleStep(self.networks, self.settings, self.captioned, self.text, self.classes, self.number)

    def flow_loss(self) -> Tensor:
        return self.generator.prior.flow_loss(self.prior_batch.codes, self.prior_batch.text)

    @cached_property
    def _unshifted(self) -> View:
        return View(self.real_images, self.networks.backbone)

    @cached_property
    def real(self) -> View:
        return self._view(self.real_images) if self.settings.augment.shift else self._unshifted

    def _view(self, images: Sequence[Tensor]) -> View:
        """Twins get the same shift."""
        share = self.settings.augment.shift
        return View([augment.shift(stage, share, self._offsets) for stage in images], self.networks.backbone)

    @cached_property
    def _offsets(self) -> Tensor:
        images = self.batch.images
        return drawn(lambda rows: torch.rand(rows, 2, 1, device=images.device), len(images))


def reconstruction_steps(plain: StepAt, run: RunData, settings: GanSettings, uncaptioned: Uncaptioned) -> StepAt:
    """The decoder reconstructs the images of the `plain` step, or as many that need no caption."""
    code_encoder = run.components.trained("code_encoder")
    codes = real_codes(run)
    size = LatentOptions.of(settings.generator).prior.batch
    prior_batch_at = prior_batches(run, settings, size, uncaptioned)
    is_cached = not (uncaptioned.images_at or uncaptioned.in_batch) and settings.augment.crop == 1

    def reconstruction_at(number: int) -> ReconstructionStep:
        step = plain(number)
        count = step.batch.alike.shape[1]
        images = uncaptioned.images_at(count, number) if uncaptioned.images_at else step.batch.images
        # Two images with one caption still have two codes, so each is a negative for the other.
        batch = replace(step.batch, images=images, alike=torch.zeros_like(step.batch.alike))
        return ReconstructionStep(
            *(step.networks, step.settings, batch, step.text, step.classes, step.number),
            code_encoder=code_encoder,
            cached_code=codes_at(codes, batch.rows, batch.mirrored) if is_cached else None,
            prior_batch=prior_batch_at(number),
            captioned=step.batch,
        )

    return reconstruction_at
