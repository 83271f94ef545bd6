"""What every reader returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from PIL import Image

from mirrorlab.corpus.extras.types import NONE, Extras


class PictureSource(Protocol):
    """Where a picture lies: a file, a member of a shard, a drawn scene. Small and picklable."""

    @property
    def name(self) -> str:
        """What to call it in a message."""

    def open(self) -> Image.Image:
        """The picture in RGB as a person sees it, cropped if the data set says so; or an InputError."""

    def stamp(self) -> str:
        """Changes whenever the picture does; stays when the data set is moved or copied."""


@dataclass(frozen=True, slots=True)
class Example:
    """One picture with at least one caption. Pictures with the same `label` are never each other's negatives."""

    id: str
    picture: PictureSource
    captions: tuple[str, ...]
    label: str | None = None
    styles: tuple[str, ...] = ()  # one for each caption, where a table names them
    extras: Extras = NONE  # only for a system that needs them


@dataclass(frozen=True)
class Corpus:
    """A data set. The keys of `splits` are among "train", "val" and "test"."""

    format: str
    splits: Mapping[str, Sequence[Example]]
    problems: Sequence[str] = field(default_factory=tuple)
    unlisted: Sequence[Example] = ()  # usable, but left out of every split by the data set's own lists
    doubts: Sequence[str] = ()  # signs that the files were misread; reading has warned of them
