"""One GAN step. It remembers its passes: the generator and the trunk each run once, for both phases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.batches import Batch, Text
from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.text import TextEncoder, TextFeatures
from mirrorlab.shared_encoders.trunks import ImageFeatures, Trunk
from mirrorlab.t2i import augment
from mirrorlab.t2i.discriminators import DISCRIMINATORS, Discriminator, Head
from mirrorlab.t2i.generator import Generated, Generator
from mirrorlab.t2i.settings import GanSettings


class Redescriber(Protocol):
    def nll(self, image: ImageFeatures, text: Text) -> Tensor:
        """[B]: how unlikely each caption is for its picture, per token."""


@dataclass(frozen=True)
class Networks:
    generator: Generator
    discriminator: Discriminator
    text_encoder: TextEncoder
    trunk: Trunk
    damsm: Damsm
    redescriber: Redescriber | None


@dataclass(frozen=True)
class View:
    """Pictures as their judges see them."""

    pictures: Sequence[Tensor]
    trunk: Trunk

    @cached_property
    def features(self) -> ImageFeatures:
        return self.trunk(self.pictures[-1])


@dataclass(frozen=True)
class GanStep:
    networks: Networks
    settings: GanSettings
    size: int  # of the run's pictures
    batch: Batch

    @cached_property
    def text(self) -> TextFeatures:
        with torch.no_grad():
            return self.networks.text_encoder(self.batch.text)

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
        return self._view(self.generated.pictures)

    @cached_property
    def real(self) -> View:
        sizes = [pictures.shape[-1] for pictures in self.generated.pictures]
        full = augment.crop(self.batch.pictures, self.size)
        if self.settings.augment.flip:
            full = augment.flip(full, self.batch.text)
        return self._view([full if size == self.size else F.avg_pool2d(full, self.size // size) for size in sizes])

    @cached_property
    def codes(self) -> list[tuple[Head, Tensor, Tensor]]:
        """For the discriminator's phase: each head with its codes of the real and of the generated pictures."""
        discriminator = self.networks.discriminator
        real, fake = self.inputs(self.real), [tensor.detach() for tensor in self.inputs(self.fake)]
        if DISCRIMINATORS[self.settings.discriminator.kind].batch_free:
            joint = discriminator([torch.cat(pair) for pair in zip(real, fake, strict=True)])
            return [(head, *code.chunk(2)) for head, code in joint]
        return [(*first, second[1]) for first, second in zip(discriminator(real), discriminator(fake), strict=True)]

    @cached_property
    def live_codes(self) -> list[tuple[Head, Tensor]]:
        """For the generator's phase: by the updated discriminator, with a path back to the generator."""
        return self.networks.discriminator(self.inputs(self.fake))

    def _view(self, pictures: Sequence[Tensor]) -> View:
        return View([augment.shift(stage, self.settings.augment.shift) for stage in pictures], self.networks.trunk)

    def inputs(self, view: View) -> list[Tensor]:
        reads_trunk = DISCRIMINATORS[self.settings.discriminator.kind].reads_trunk
        return [*view.pictures, *(view.features.maps if reads_trunk else ())]
