"""What every reader returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low

from mirrorlab.corpus.extras.types import NONE, Extras
from mirrorlab.corpus.io.sources import ImageSource

SPLITS = ("train", "val", "test")
MEASURED = 9  # images that stand for the size of all
QUOTED = 12  # the most captions that illustrate one message
ANY_IMAGE = "a photo"
"""The caption of every image, for a model that learns without captions."""


@dataclass(frozen=True, slots=True)
class Example:
    """One image with at least one caption. Images with the same `label` are never each other's negatives."""

    id: str
    image: ImageSource
    captions: tuple[str, ...]
    label: str | None = None
    styles: tuple[str, ...] = ()  # one for each caption, where a table names them
    extras: Extras = NONE  # only for a system that needs them


def usual_side(examples: Sequence[Example]) -> int:
    """The median of a few images' shorter sides, in pixels."""
    return median_low(min(example.image.open().size) for example in examples[:: len(examples) // MEASURED + 1])


class Problem(str):
    """A message about images that can be shown beside it."""

    images: tuple[ImageSource, ...] = ()
    texts: tuple[str, ...] = ()  # one for each image, or none

    @classmethod
    def of(cls, message: str, *images: ImageSource) -> "Problem":
        problem = cls(message)
        problem.images = images
        return problem

    @classmethod
    def quoting(cls, message: str, cases: Sequence[tuple[ImageSource, str]]) -> "Problem":
        problem = cls.of(message, *(image for image, _ in cases[:QUOTED]))
        problem.texts = tuple(text for _, text in cases[:QUOTED])
        return problem


@dataclass(frozen=True)
class Corpus:
    """A data set. The keys of `splits` are among "train", "val" and "test"."""

    format: str
    splits: Mapping[str, Sequence[Example]]
    problems: Sequence[str] = field(default_factory=tuple)
    unlisted: Sequence[Example] = ()  # usable, but left out of every split by the data set's own lists
    doubts: Sequence[str] = ()  # signs that the files were misread; reading has warned of them
    remarks: Sequence[Problem] = ()  # on captions that are used, but perhaps not as they were meant
