"""What every discriminator offers and declares. A new one is in a file of `models/`, with `@register_discriminator`.

A discriminator is a list of heads: one for each image size, then any that read the backbone. A head turns its input
into features once, and each loss asks it for the logits that it needs of those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, cast

from pydantic import Field
from torch import Tensor, nn

from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.settings import DiscriminatorOptions, GanSettings
from mirrorlab.training.options import OnlyIf
from mirrorlab.training.registry import Registry


@dataclass(frozen=True)
class View:
    """Real or generated images of each size, after augmentation, and the backbone's features of the largest."""

    images: Sequence[Tensor]
    backbone: Backbone

    @cached_property
    def features(self) -> ImageFeatures:
        return self.backbone(self.images[-1])


@dataclass(frozen=True)
class Features:
    """What a head makes of its input."""

    last: Tensor  # [B, C, 4, 4] or smaller, of its last layer
    regions: Tensor | None = None  # [B, C, H, W], of an earlier layer
    logits: Tensor | None = None  # [B, ...], that the image is real; from a head that finds them in the same pass

    def __getitem__(self, rows: slice) -> "Features":
        return Features(
            self.last[rows], *(None if part is None else part[rows] for part in (self.regions, self.logits))
        )

    def halves(self) -> tuple["Features", "Features"]:
        parts = ((None, None) if part is None else part.chunk(2) for part in vars(self).values())
        first, second = zip(*parts, strict=True)
        return Features(*first), Features(*second)

    @property
    def pooled(self) -> Tensor:
        return self.last.mean(dim=(2, 3))


class Head(nn.Module):
    """A subclass writes the methods that the losses in its `serves` call."""

    body: nn.Module
    serves: ClassVar[frozenset[str]] = frozenset({"unconditional", "conditional"})  # names of losses

    def forward(self, inputs: Tensor) -> Features:
        return Features(self.body(inputs))

    def unconditional(self, features: Features) -> Tensor:
        """Logits [B, ...] that the image is real."""
        raise NotImplementedError

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        """Logits [B, ...] that it is real and fits the sentence embedding [B, D]."""
        raise NotImplementedError

    def by_word(self, features: Features, text: TextFeatures) -> Tensor:
        """Logits [B] that it shows the words."""
        raise NotImplementedError

    def classify(self, features: Features) -> Tensor:
        """Logits [B, classes]."""
        raise NotImplementedError

    def embed(self, features: Features) -> Tensor:
        """[B, D], to be compared with sentence embeddings."""
        raise NotImplementedError


@dataclass(frozen=True)
class ExtraLogits:
    """Of n objects or stories."""

    logits: Tensor  # [n, ...]; that it is real, and fits
    embedded: Tensor  # [n, D]; what the discriminator takes it for ...
    wanted: Tensor  # [n, D]; ... and what it was to be


class ExtraDiscriminator(nn.Module):
    """Compares an image with the generator's extra input, such as its boxes. The generator says which it needs."""

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__()

    def forward(self, images: Tensor, prompt: TextFeatures, mismatched: bool = False) -> ExtraLogits:
        """With `mismatched`, each image is compared with its neighbour's input."""
        raise NotImplementedError


def needs_loss(name: str) -> OnlyIf:
    return OnlyIf(lambda table: table.losses.get(name), f"that needs the {name} loss")


class Classifying(DiscriminatorOptions):
    classes: Annotated[int, Field(ge=0, le=10**6), needs_loss("class")] = 0
    """The most classes of the auxiliary classifier. A label may list several, with commas."""


class Discriminator(nn.Module):
    """A subclass writes `make_heads`, and declares whatever differs from the defaults below."""

    serves: ClassVar[frozenset[str]] = Head.serves  # the losses that any of its heads serves
    Options: ClassVar[type[DiscriminatorOptions]] = DiscriminatorOptions  # the keys of `t2i.discriminator` that it has
    learns: ClassVar[bool] = True  # otherwise a step has no update for it
    judge: ExtraDiscriminator  # only beside a generator that names one; stored weights have this name

    def __init__(self, settings: Any, sizes: Sequence[int], text: int, probe: ImageFeatures) -> None:
        """`sizes` are the generator's, `text` is D, and `probe` shows the shapes of the backbone's features."""
        super().__init__()
        self.settings = settings
        self.heads = nn.ModuleList(self.make_heads(sizes, text, probe))
        # Without batch normalisation, real and generated images can share one pass.
        self.mixes_rows = any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in self.modules())

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        raise NotImplementedError

    def inputs(self, view: View) -> list[Tensor]:
        """One for each head."""
        return list(view.images)

    def forward(self, inputs: Sequence[Tensor]) -> list[tuple[Head, Features]]:
        return [(cast(Head, head), head(tensor)) for head, tensor in zip(self.heads, inputs, strict=True)]

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        """Raises an `InputError` for settings that it cannot work with. `size` is its largest image's."""


DISCRIMINATORS: Registry[type[Discriminator]] = Registry("t2i.discriminator.kind", Discriminator)
register_discriminator = DISCRIMINATORS.register
