"""The step of a latent generator. Its decoder redraws real images from their codes, so each has a real twin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch
from mirrorlab.shared_encoders.image.cache import FeatureLookup, Rows
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i import augment
from mirrorlab.t2i.base.discriminator import View
from mirrorlab.t2i.base.generator import Generated
from mirrorlab.t2i.base.stages import RunData, StepAt, Uncaptioned
from mirrorlab.t2i.models.latent.code import CodeEncoder, nested_dropout
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.models.latent.stage import real_codes
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import drawn


@dataclass(frozen=True)
class PriorBatch:
    """The prior is cheap, and learns from more examples than the GAN does."""

    codes: Tensor  # [B, K]
    text: TextFeatures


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
    prior_batch_at = _prior_batches(run, settings, codes, uncaptioned)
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
            cached_code=_codes_of(batch.rows, batch.mirrored, codes) if is_cached else None,
            prior_batch=prior_batch_at(number),
            captioned=step.batch,
        )

    return reconstruction_at


def _codes_of(rows: Rows, mirrored: Tensor | None, codes: FeatureLookup) -> Tensor:
    code, of_mirror_image = codes.at(rows).regions.to(torch.get_default_dtype()).unbind(dim=1)
    return code if mirrored is None else torch.where(mirrored[:, None], of_mirror_image, code)


def _prior_batches(
    run: RunData, settings: GanSettings, codes: FeatureLookup, uncaptioned: Uncaptioned
) -> Callable[[int], PriorBatch]:
    train = run.pairs("train").without_images()
    text_encoder = run.components.trained("text_encoder")
    size = LatentOptions.of(settings.generator).prior.batch
    batch_at: Callable[[int], Batch] = partial(run.batch_at, "prior", train, size)
    if uncaptioned.labelled:
        pooled, batch_at = uncaptioned.labelled("prior", size)
        codes = real_codes(pooled)

    @torch.no_grad()
    def prior_batch_at(step: int) -> PriorBatch:
        batch = batch_at(step)
        mirrored = augment.rows_to_flip(batch.text) if settings.augment.flip else None
        with torch.autocast(train.device.type, enabled=False):
            text = text_encoder(run.replayable(batch.text, settings))
            return PriorBatch(_codes_of(batch.rows, mirrored, codes), text)

    return prior_batch_at
