"""A set of pictures to score: their names, and what one look at each of them showed."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mirrorlab.corpus.errors import InputError, log, some
from mirrorlab.corpus.examples import Example, PictureSource
from mirrorlab.corpus.io.files import naming
from mirrorlab.corpus.io.images import find_pictures
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.cache import Store
from mirrorlab.eval.images.features import batches, with_progress
from mirrorlab.eval.images.inputs.pixels import Picture, as_rgb, content_key, each_picture

THUMBNAIL = 12
LOOK = np.dtype([("key", "V16"), ("size", "<u4", 2), ("jpeg", "?"), ("thumbnails", "u1", (2, THUMBNAIL, THUMBNAIL, 3))])
"""Per picture: its content key, its width and height, and thumbnails of the whole and of the middle square."""
Frame = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True)
class PictureSet:
    """`names` are paths within the folder, or ids. `looks` is empty until `inspected`."""

    title: str
    pictures: Sequence[Picture]
    names: Sequence[str]
    labels: Sequence[str | None]
    looks: np.ndarray
    in_order: bool = False
    """Whether the caller gave the pictures one by one, so that captions may be given in the same order."""
    origin: str = "memory"
    """Where they were found, for a notice."""

    def __len__(self) -> int:
        return len(self.names)

    def at(self, rows: Sequence[int]) -> "PictureSet":
        """Some of the pictures of a set that is not yet inspected."""
        return replace(
            self,
            pictures=[self.pictures[row] for row in rows],
            names=[self.names[row] for row in rows],
            labels=[self.labels[row] for row in rows],
        )

    def digest(self) -> str:
        """Equal for the same pictures under any names and in any order."""
        return hashlib.sha256(b"".join(sorted(self.looks["key"].tolist()))).hexdigest()[:16]

    def usual_size(self) -> tuple[int, int]:
        return Counter(map(tuple, self.looks["size"].tolist())).most_common(1)[0][0]


@dataclass(frozen=True)
class _Framed:
    source: Picture
    frame: Frame
    name: str

    def open(self) -> Image.Image:
        return self.frame(as_rgb(self.source))

    def stamp(self) -> str:
        return content_key(self.open()).hex()


def gather(source: Any, scratch: Path) -> PictureSet:
    """From a folder, or from pictures in memory. A stream that can be read only once is saved under `scratch`."""
    if isinstance(source, str | os.PathLike):
        return from_folder(Path(source).expanduser())
    if getattr(source, "ndim", None) == 4:
        pictures = source
    elif isinstance(source, Sequence) and not any(getattr(item, "ndim", None) == 4 for item in source):
        pictures = [Path(item) if isinstance(item, str | os.PathLike) else item for item in source]
    else:
        stream = islice(each_picture(source), limits.PICTURES + 1)
        pictures = [_saved(picture, scratch, index) for index, picture in enumerate(stream)]
    if not len(pictures):
        raise InputError("There are no pictures to score.")
    limits.check_range("The number of pictures", len(pictures), 1, limits.PICTURES)
    names = [item.name if isinstance(item, Path) else f"{index:05}" for index, item in enumerate(pictures)]
    return PictureSet("pictures in memory", pictures, names, [None] * len(names), np.empty(0, LOOK), in_order=True)


def _saved(picture: Path | Image.Image, folder: Path, index: int) -> Path:
    if isinstance(picture, Path):
        return picture
    path = folder / f"{index:05}.png"
    with naming(path):
        folder.mkdir(exist_ok=True)
        picture.save(path, compress_level=1)
    return path


def from_folder(folder: Path) -> PictureSet:
    paths = find_pictures(folder)
    if not paths:
        raise InputError(f"There are no pictures in {folder}.")
    limits.check_range(f"The number of pictures in {folder}", len(paths), 1, limits.PICTURES)
    names = [path.relative_to(folder).as_posix() for path in paths]
    labels = [PurePosixPath(name).parent.name or None for name in names]
    return PictureSet(folder.resolve().name, paths, names, labels, np.empty(0, LOOK), origin=str(folder))


def of_examples(title: str, examples: Sequence[Example]) -> PictureSet:
    pictures: list[PictureSource] = [example.picture for example in examples]
    return PictureSet(title, pictures, [e.id for e in examples], [e.label for e in examples], np.empty(0, LOOK))


def framed(found: PictureSet, frame: Frame) -> PictureSet:
    """The same pictures, each passed through `frame` when it is opened."""
    return replace(found, pictures=[_Framed(p, frame, n) for p, n in zip(found.pictures, found.names, strict=True)])


def inspected(found: PictureSet) -> PictureSet:
    """Open every picture once. Files that cannot be read are named and left out."""
    looks, kept, problems = bytearray(), [], []
    with Store(["looks", str(LOOK)]) as store:
        for batch in batches(with_progress(range(len(found)), f"Checking {found.title}"), 64):
            fresh: dict[bytes, bytes] = {}
            for index in batch:
                picture = found.pictures[index]
                try:
                    looks += _look(picture, store, fresh)
                    kept.append(index)
                except InputError as error:
                    if not (isinstance(picture, Path) or hasattr(picture, "stamp")):
                        raise
                    problems.append(str(error))
            store.keep(fresh)
    if not kept:
        raise InputError(f"None of the pictures of {found.title} can be read. {problems[0]}")
    if problems:
        log.warning("%d unreadable pictures of %s are left out: %s", len(problems), found.title, some(problems, 10))
        found = found.at(kept)
    return replace(found, looks=np.frombuffer(looks, LOOK))


def _look(picture: Picture, store: Store, fresh: dict[bytes, bytes]) -> bytes:
    item = picture if isinstance(picture, Path) else as_rgb(picture)
    key = content_key(item)
    if known := store.find([key]):
        return known[key]
    pixels, size = as_rgb(item), (THUMBNAIL, THUMBNAIL)
    thumbnails = pixels.resize(size, Image.Resampling.BILINEAR), ImageOps.fit(pixels, size, Image.Resampling.BILINEAR)
    fresh[key] = np.array((key, pixels.size, _is_jpeg(item), np.array(thumbnails)), LOOK).tobytes()
    return fresh[key]


def _is_jpeg(picture: Path | Image.Image) -> bool:
    if not isinstance(picture, Path):
        return False
    with picture.open("rb") as file:
        return file.read(3) == b"\xff\xd8\xff"
