"""A set of images to score: their names, and what one look at each of them showed."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from tokenize import TokenError
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mirrorlab.common.errors import InputError, log, some
from mirrorlab.common.files import naming
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.archives import TAR_SUFFIXES, unpacked
from mirrorlab.corpus.io.images import find_images
from mirrorlab.corpus.io.sources import ImageFile, refuse_almost_black
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.cache import Store
from mirrorlab.eval.images.features import ExtractedFeatures, FeatureExtractor, batches, extract, with_progress
from mirrorlab.eval.images.pixels import ImageInput, as_rgb, content_key, each_image

ARRAY_SUFFIXES = (".npz", ".npy")
THUMBNAIL = 12
LOOK = np.dtype([("key", "V16"), ("size", "<u4", 2), ("jpeg", "?"), ("thumbnails", "u1", (2, THUMBNAIL, THUMBNAIL, 3))])
"""Per image: its content key, its width and height, and thumbnails of the whole and of the middle square."""
Frame = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True)
class ImageSet:
    """`names` are paths within the folder, or ids. `looks` is empty until `inspected`."""

    title: str
    images: Sequence[ImageInput]
    names: Sequence[str]
    labels: Sequence[str | None]
    looks: np.ndarray = field(default_factory=lambda: np.empty(0, LOOK))
    in_order: bool = False
    """Whether the caller gave the images one by one, so that captions may be given in the same order."""
    origin: str = "memory"
    """Where they were found, for a notice."""
    cached: bool = False
    """Whether their features are kept on disk, as is worth it for real images."""
    _features: dict[str, ExtractedFeatures] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def at(self, rows: Sequence[int]) -> "ImageSet":
        """Some of the images of a set that is not yet inspected."""
        return replace(
            self,
            images=[self.images[row] for row in rows],
            names=[self.names[row] for row in rows],
            labels=[self.labels[row] for row in rows],
        )

    def features(self, network: FeatureExtractor) -> ExtractedFeatures:
        """The images pass through each network once."""
        if network.key not in self._features:
            self._features[network.key] = extract(network, self.images, cache=self.cached and network.cacheable)
        return self._features[network.key]

    def digest(self) -> str:
        """Equal for the same images under any names and in any order."""
        return hashlib.sha256(b"".join(sorted(self._content_keys))).hexdigest()[:16]

    def usual_size(self) -> tuple[int, int]:
        """Width and height. Until the set is inspected, those of its first readable image."""
        if len(self.looks):
            return Counter(map(tuple, self.looks["size"].tolist())).most_common(1)[0][0]
        for image in self.images:
            with suppress(InputError):
                return as_rgb(image).size
        raise InputError(f"None of the images of {self.title} can be read.")

    @cached_property
    def _content_keys(self) -> list[bytes]:
        return self.looks["key"].tolist() if len(self.looks) else list(map(content_key, each_image(self.images)))


@dataclass(frozen=True)
class _Framed:
    source: ImageInput
    frame: Frame
    name: str

    def open(self) -> Image.Image:
        return self.frame(as_rgb(self.source))

    def stamp(self) -> str:
        return content_key(self.open()).hex()


def gather(source: Any, scratch: Path) -> ImageSet:
    """From a path, or from images in memory. A stream that can be read only once is saved under `scratch`."""
    if isinstance(source, str | os.PathLike):
        return from_path(Path(source).expanduser())
    if getattr(source, "ndim", None) == 4:
        images = source
    elif isinstance(source, Sequence) and not any(getattr(item, "ndim", None) == 4 for item in source):
        images = [Path(item) if isinstance(item, str | os.PathLike) else item for item in source]
    else:
        stream = islice(each_image(source), limits.IMAGES + 1)
        images = [_saved(image, scratch, index) for index, image in enumerate(stream)]
    return in_memory(images)


def in_memory(images: Sequence[ImageInput]) -> ImageSet:
    if not len(images):
        raise InputError("There are no images to score.")
    limits.check_range("The number of images", len(images), 1, limits.IMAGES)
    names = [item.name if isinstance(item, Path) else f"{index:05}" for index, item in enumerate(images)]
    return ImageSet("images in memory", images, names, [None] * len(names), in_order=True)


def _saved(image: Path | Image.Image, folder: Path, index: int) -> Path:
    if isinstance(image, Path):
        return image
    path = folder / f"{index:05}.png"
    with naming(path):
        folder.mkdir(exist_ok=True)
        image.save(path, compress_level=1)
    return path


def from_path(path: Path) -> ImageSet:
    """A folder, a zip or tar file, or an array in an .npz or .npy file."""
    if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
        return replace(in_memory(_array_of_images(path)), title=path.name, origin=str(path))
    folder = folder_of(path)
    paths = find_images(folder)
    if not paths:
        raise InputError(f"There are no images in {path}.")
    limits.check_range(f"The number of images in {path}", len(paths), 1, limits.IMAGES)
    names = [file.relative_to(folder).as_posix() for file in paths]
    labels = [PurePosixPath(name).parent.name or None for name in names]
    return ImageSet(path.resolve().name, paths, names, labels, origin=str(path))


def folder_of(path: Path) -> Path:
    """An archive stands for the folder that was packed in it; any other path for itself."""
    if not (path.is_file() and path.name.lower().endswith((".zip", *TAR_SUFFIXES))):
        return path
    inside = list(unpacked(path).iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else unpacked(path)


def _array_of_images(path: Path) -> Any:
    """It stays on disk, since a sampler's file can be larger than memory. Arrays of objects are never unpickled."""
    files = sorted(unpacked(path).glob("*.npy")) if path.suffix.lower() == ".npz" else [path]
    arrays = {}
    others = []
    for file in files:
        try:
            array = np.lib.format.open_memmap(file, mode="r")
        except (ValueError, OSError, TokenError):
            others.append(f"{file.stem} (damaged, or Python objects)")
            continue
        grey = array.ndim == 3 and min(array.shape[1:]) > 4
        if array.dtype.kind in "uif" and (grey or (array.ndim == 4 and {1, 3, 4} & {array.shape[1], array.shape[3]})):
            arrays[file.stem] = array
        else:
            others.append(f"{file.stem} {list(array.shape)}")
    if len(arrays) > 1:
        raise InputError(f"{path} holds several arrays of images: {some(arrays)}. Save the one to score by itself.")
    if not arrays:
        raise InputError(
            f"{path} is not an .npz file with the arrays mu and sigma, and has no array of images [N, H, W, 3]. "
            f"It holds {some(others) or 'nothing'}."
        )
    return next(iter(arrays.values()))


def of_examples(title: str, examples: Sequence[Example]) -> ImageSet:
    images = [example.image for example in examples]
    return ImageSet(title, images, [e.id for e in examples], [e.label for e in examples], cached=True)


def framed(found: ImageSet, frame: Frame) -> ImageSet:
    """The same images, each passed through `frame` when it is opened."""
    return replace(found, images=[_Framed(p, frame, n) for p, n in zip(found.images, found.names, strict=True)])


def inspected(found: ImageSet) -> ImageSet:
    """Open every image once. Files that cannot be read are named and left out."""
    refuse_almost_black([ImageFile(image) for image in found.images if isinstance(image, Path)])
    looks = bytearray()
    kept = []
    problems = []
    with Store(["looks", str(LOOK)]) as store:
        for batch in batches(with_progress(range(len(found)), f"Checking {found.title}"), 64):
            fresh: dict[bytes, bytes] = {}
            for index in batch:
                image = found.images[index]
                try:
                    looks += _look(image, store, fresh)
                    kept.append(index)
                except InputError as error:
                    if not (isinstance(image, Path) or hasattr(image, "stamp")):
                        raise
                    problems.append(str(error))
            store.keep(fresh)
    if not kept:
        raise InputError(f"None of the images of {found.title} can be read. {problems[0]}")
    if problems:
        log.warning("%d unreadable images of %s are left out: %s", len(problems), found.title, some(problems, 10))
        found = found.at(kept)
    return replace(found, looks=np.frombuffer(looks, LOOK))


def _look(image: ImageInput, store: Store, fresh: dict[bytes, bytes]) -> bytes:
    item = image if isinstance(image, Path) else as_rgb(image)
    key = content_key(item)
    if known := store.find([key]):
        return known[key]
    pixels = as_rgb(item)
    size = (THUMBNAIL, THUMBNAIL)
    thumbnails = pixels.resize(size, Image.Resampling.BILINEAR), ImageOps.fit(pixels, size, Image.Resampling.BILINEAR)
    fresh[key] = np.array((key, pixels.size, _is_jpeg(item), np.array(thumbnails)), LOOK).tobytes()
    return fresh[key]


def _is_jpeg(image: Path | Image.Image) -> bool:
    if not isinstance(image, Path):
        return False
    with image.open("rb") as file:
        return file.read(3) == b"\xff\xd8\xff"
