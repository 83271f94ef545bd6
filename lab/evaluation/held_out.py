"""Which real images a run is scored against, and how they are framed."""

from dataclasses import dataclass

from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.io.images import square
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.runs.data import Data
from mirrorlab.runs.settings import RunSettings


def held_out_split(protocol: Protocol, data: Data) -> str:
    """A published protocol takes a split that the data declares, and never training images under another name."""
    if protocol.dataset is None:
        return protocol.split_among(data.corpus.splits)
    declared = set(data.corpus.splits) - data.carved
    if data.renamed:
        declared.add(data.renamed)
    if not declared & {"val", "test"}:
        raise InputError(
            f"The protocol {protocol.name} scores the data's own {protocol.split} split, and this data has only "
            f"training images. Give data that has that split, or use --protocol mirrorlab."
        )
    split = protocol.split_among(declared)
    if split == data.renamed:
        raise InputError(
            f"The protocol {protocol.name} scores the {split} split, but this data has no training split, so runs "
            f"train on that one. Give data that has both, or use --protocol mirrorlab."
        )
    return split


@dataclass(frozen=True)
class TrainingView:
    """A generator that learns from crops of larger images draws a closer view than the whole square."""

    size: int
    scaled: int

    @classmethod
    def of(cls, settings: RunSettings) -> "TrainingView | None":
        scaled = round(settings.size * settings.t2i.augment.crop)
        return cls(settings.size, scaled) if scaled > settings.size and not settings.generator.keeps_framing else None

    def __str__(self) -> str:
        return f"middle {self.size} of {self.scaled} px, as in training"

    def frame(self, image: Image.Image) -> Image.Image:
        margin = (self.scaled - self.size) // 2
        middle = slice(margin, margin + self.size)
        return Image.fromarray(square(image, self.scaled)[middle, middle])
