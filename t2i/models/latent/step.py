"""The step of a latent generator. Its decoder redraws real images from their codes, so each has a real twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i import augment
from mirrorlab.t2i.base.discriminator import View
from mirrorlab.t2i.base.generator import Generated
from mirrorlab.t2i.models.latent.code import CodeEncoder
from mirrorlab.t2i.models.latent.generator import LatentGenerator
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
    def generator(self) -> LatentGenerator:
        return cast(LatentGenerator, self.networks.generator)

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
    code_encoder: CodeEncoder
    cached_code: Tensor | None  # of the batch's images, where those are not cropped
    prior_batch: PriorBatch
    captioned: Batch  # for the prior's samples; `batch` may hold other images, which need no caption

    @cached_property
    def generated(self) -> Generated:
        images = self.batch.images
        with torch.no_grad():
            code = self.code_encoder(self._unshifted.features) if self.cached_code is None else self.cached_code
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
