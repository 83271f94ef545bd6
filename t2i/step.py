"""One GAN step. It remembers its passes: the generator and the backbone each run once, for both phases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.batches import Batch, Text
from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.shared_encoders.text import TextEncoder, TextFeatures
from mirrorlab.t2i import augment
from mirrorlab.t2i.discriminators.heads import Code
from mirrorlab.t2i.discriminators.kinds import DISCRIMINATORS, Discriminator
from mirrorlab.t2i.generators.base import Generated, Generator
from mirrorlab.t2i.settings import GanSettings


class Redescriber(Protocol):
    def nll(self, image: ImageFeatures, text: Text) -> Tensor:
        """[B]: how unlikely each caption is for its image, per token."""


@dataclass(frozen=True)
class Networks:
    generator: Generator
    discriminator: Discriminator
    text_encoder: TextEncoder
    backbone: Backbone
    damsm: Damsm
    redescriber: Redescriber | None


@dataclass(frozen=True)
class View:
    """Images as their judges see them."""

    images: Sequence[Tensor]
    backbone: Backbone

    @property
    def pictures(self) -> Sequence[Tensor]:
        """The name by which released plugins know `images`."""
        return self.images

    @cached_property
    def features(self) -> ImageFeatures:
        return self.backbone(self.images[-1])


@dataclass(frozen=True)
class GanStep:
    """Its fields are all that a step takes from outside; every pass waits until a loss asks for it."""

    networks: Networks
    settings: GanSettings
    batch: Batch  # already cropped and mirrored
    text: TextFeatures
    classes: Tensor | None = None  # [B, classes]; each row sums to 1

    @cached_property
    def generated(self) -> Generated:
        return self.networks.generator.sample(self.text)

    @cached_property
    def meaning(self) -> Tensor:
        """[B, D]: what the discriminator is told of the caption."""
        condition = self.generated.condition
        if condition and self.settings.discriminator.reads == "condition":
            return condition.mean.detach()
        return self.networks.generator.read(self.text).sentence

    @cached_property
    def fake(self) -> View:
        return self._view([images.to(self.batch.images.dtype) for images in self.generated.images])

    @cached_property
    def real(self) -> View:
        full = self.batch.images
        factors = [full.shape[-1] // images.shape[-1] for images in self.generated.images]
        return self._view([full if factor == 1 else F.avg_pool2d(full, factor) for factor in factors])

    def codes(self, term: str) -> list[tuple[Any, Code, Code]]:
        """For the discriminator's phase: each head that serves the term, with its real and its generated codes."""
        return [entry for entry in self._codes if term in entry[0].serves]

    def live_codes(self, term: str) -> list[tuple[Any, Code]]:
        """For the generator's phase: by the updated discriminator, with a path back to the generator."""
        return [entry for entry in self._live_codes if term in entry[0].serves]

    @cached_property
    def real_inputs(self) -> list[Tensor]:
        """A gradient penalty differentiates the discriminator's one pass on the real images by these."""
        penalised = self.settings.uses("gradient_penalty")
        return [tensor.detach().requires_grad_(penalised) for tensor in self.inputs(self.real)]

    @cached_property
    def _codes(self) -> list[tuple[Any, Code, Code]]:
        discriminator = self.networks.discriminator
        own = self.settings.discriminator
        real = self.real_inputs
        fake = [tensor.detach() for tensor in self.inputs(self.fake)]
        if (own.spectral or DISCRIMINATORS[own.kind].batch_free) and not real[0].requires_grad:
            joint = discriminator([torch.cat(pair) for pair in zip(real, fake, strict=True)])
            half = len(real[0])
            return [(head, code[:half], code[half:]) for head, code in joint]
        return [(*first, second[1]) for first, second in zip(discriminator(real), discriminator(fake), strict=True)]

    @cached_property
    def _live_codes(self) -> list[tuple[Any, Code]]:
        return self.networks.discriminator(self.inputs(self.fake))

    @cached_property
    def real_verdict(self) -> Any:
        """Of the discriminator's judge of the extra input, which sees images unmoved."""
        return self.networks.discriminator.judge(self.batch.images, self.text)

    @cached_property
    def live_verdict(self) -> Any:
        return self.networks.discriminator.judge(self.generated.images[-1], self.text)

    def _view(self, images: Sequence[Tensor]) -> View:
        return View([augment.shift(stage, self.settings.augment.shift) for stage in images], self.networks.backbone)

    def inputs(self, view: View) -> list[Tensor]:
        from_backbone = DISCRIMINATORS[self.settings.discriminator.kind].from_backbone
        return [*view.images, *(from_backbone(view.features) if from_backbone else ())]
