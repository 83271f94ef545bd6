"""For a generator that learns without an adversary."""

from collections.abc import Iterator, Sequence

from mirrorlab.corpus.errors import InputError
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.discriminators.base import Discriminator, Head, register_discriminator
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.registry import Unread


@register_discriminator("none")
class NoDiscriminator(Discriminator):
    serves = frozenset()
    reads = frozenset()
    learns = False

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return []

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        for name in (name for name, weight in settings.discriminator.losses.items() if weight):
            raise InputError(f"There is no discriminator. Set t2i.discriminator.losses.{name}=0.")

    @classmethod
    def unread(cls, settings: GanSettings) -> Iterator[Unread]:
        yield "there is no discriminator", ("reads", "criterion", "balance", "optimiser")
