"""What the losses of one step can read. Each pass is remembered, so it runs once however many losses read it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Batch, Text
from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.shared_encoders.text import TextEncoder, TextFeatures
from mirrorlab.t2i import augment
from mirrorlab.t2i.base.discriminator import Discriminator, ExtraLogits, Features, Head, View
from mirrorlab.t2i.base.generator import Generated, Generator
from mirrorlab.t2i.settings import GanSettings


class Stream(Protocol):
    """The re-description losses; see `models/mirrorgan.py`."""

    def __call__(self, image: ImageFeatures, caption: Text) -> Tensor: ...

    def contrast(self, image: ImageFeatures, caption: Text, alike: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Networks:
    generator: Generator
    discriminator: Discriminator
    text_encoder: TextEncoder
    backbone: Backbone
    damsm: Damsm
    stream: Stream | None


@dataclass(frozen=True)
class GanStep:
    """Its fields are all that a step takes from outside."""

    further_updates: ClassVar[tuple[str, ...]] = ()  # the phases that follow the generator's

    networks: Networks
    settings: GanSettings
    batch: Batch  # already cropped and mirrored
    text: TextFeatures
    classes: Tensor | None = None  # [B, classes]; each row sums to 1
    number: Tensor = field(default_factory=lambda: torch.zeros(()))  # of the batch, from 0, for a schedule

    def generate(self) -> Generated:
        """The generator's pass. The first call makes it, and `generated` holds it."""
        return self.generated

    def once(self, make: Callable[["GanStep"], Tensor]) -> Tensor:
        """A further pass that several losses read, such as an encoder's."""
        if make not in self._passes:
            self._passes[make] = make(self)
        return self._passes[make]

    @cached_property
    def _passes(self) -> dict[object, Tensor]:
        return {}

    @cached_property
    def generated(self) -> Generated:
        generator = self.networks.generator
        generated = generator.sample(self.text)
        sides = generator.sizes(self.settings.generator, self.batch.images.shape[-1])
        expected = [[len(self.batch.images), 3, side, side] for side in sides]
        if (shapes := [[*images.shape] for images in generated.images]) != expected:
            raise InputError(f"{type(generator).__name__} must give a list of images of {expected}, not of {shapes}.")
        return generated

    @property
    def from_text(self) -> "GanStep":
        """The step whose images are generated from the captions. A latent generator's own are reconstructions."""
        return self

    @cached_property
    def sentence_embedding(self) -> Tensor:
        """[B, D]: the caption, as the discriminator gets it."""
        condition = self.generated.condition
        if condition and self.settings.discriminator.reads == "condition":
            return condition.mean.detach()
        return self._sentence()

    def _sentence(self) -> Tensor:
        return self.networks.generator.normalised(self.text).sentence

    @cached_property
    def fake(self) -> View:
        return self._view([images.to(self.batch.images.dtype) for images in self.generated.images])

    @cached_property
    def real(self) -> View:
        return self._view(self.real_images)

    @property
    def real_images(self) -> list[Tensor]:
        """At the sizes of the generated images."""
        full = self.batch.images
        sizes = self.networks.generator.sizes(self.settings.generator, full.shape[-1])
        return [full if side == full.shape[-1] else F.avg_pool2d(full, full.shape[-1] // side) for side in sizes]

    def _view(self, images: Sequence[Tensor]) -> View:
        return View([augment.shift(stage, self.settings.augment.shift) for stage in images], self.networks.backbone)

    # For the discriminator's update. Generated images are detached.

    def d_features(self, loss: str) -> list[tuple[Head, Features, Features]]:
        """Each head that serves the loss, with its features of the real and of the generated images."""
        return [(head, real, fake) for head, real, fake in self._d_features if loss in head.serves]

    @cached_property
    def real_inputs(self) -> list[Tensor]:
        """A gradient penalty differentiates the discriminator's one pass on the real images by these."""
        penalised = self.settings.uses("gradient_penalty")
        return [tensor.detach().requires_grad_(penalised) for tensor in self.networks.discriminator.inputs(self.real)]

    @cached_property
    def _d_features(self) -> list[tuple[Head, Features, Features]]:
        discriminator = self.networks.discriminator
        real = self.real_inputs
        fake = [tensor.detach() for tensor in discriminator.inputs(self.fake)]
        if discriminator.mixes_rows or real[0].requires_grad:
            passes = zip(discriminator(real), discriminator(fake), strict=True)
            return [(head, of_real, of_fake) for (head, of_real), (_, of_fake) in passes]
        joint = discriminator([torch.cat(pair) for pair in zip(real, fake, strict=True)])
        return [(head, *features.halves()) for head, features in joint]

    @cached_property
    def d_extra(self) -> ExtraLogits:
        """The extra discriminator on the real images, which it sees unshifted."""
        return self.networks.discriminator.judge(self.batch.images, self.text)

    # For the generator's update: by the updated discriminator, with a path back to the generator.

    def g_features(self, loss: str) -> list[tuple[Head, Features]]:
        """Each head that serves the loss, with its features of the generated images."""
        return [(head, fake) for head, fake in self._g_features if loss in head.serves]

    @cached_property
    def _g_features(self) -> list[tuple[Head, Features]]:
        discriminator = self.networks.discriminator
        return discriminator(discriminator.inputs(self.fake))

    @cached_property
    def g_extra(self) -> ExtraLogits:
        """The extra discriminator on the generated images."""
        return self.networks.discriminator.judge(self.generated.images[-1], self.text)
