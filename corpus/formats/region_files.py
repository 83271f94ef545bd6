"""The field's precomputed region features: bottom-up TSV, one npz or npy file an image, and both HDF5 layouts."""

import base64
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import cache_dir, key_of, write_json
from mirrorlab.common.text import read_stored_json
from mirrorlab.corpus.formats.locate import Names, key_of_image, stem_of
from mirrorlab.corpus.io.folders import list_files
from mirrorlab.corpus.io.images import is_image_name

Array = NDArray[np.float32]
_TSV = re.compile(r".*\.tsv(\.\d+)?", re.IGNORECASE)  # the official files come in parts, such as train.tsv.0


@dataclass(frozen=True)
class Regions:
    features: Array  # [K, C]
    boxes: Array | None = None  # [K, 4]; left, top, right and bottom, as shares of the image's sides


Entries = Iterator[tuple[str, Callable[[], Regions]]]


def _stamp(path: Path) -> tuple[str, int, int]:
    return str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns


def _shares(boxes: Any, width: Any, height: Any) -> Array:
    if min(float(width), float(height)) <= 0:
        raise ValueError("the image's size is not positive")
    return np.float32(np.reshape(boxes, (-1, 4)) / [float(width), float(height), float(width), float(height)])  # type: ignore[return-value]


def _fields(line: bytes) -> list[bytes]:
    """Without quotes, and without the b'…' that Python 3 puts around bytes when it runs the official script."""
    return [field.strip(b' "\r\n').removeprefix(b"b'").rstrip(b"'") for field in line.split(b"\t")]


def _tsv_row(path: Path, offset: int) -> Regions:
    with path.open("rb") as file:
        file.seek(offset)
        _, width, height, count, *blobs = filter(None, _fields(file.readline()))
    boxes, features = (np.frombuffer(base64.b64decode(blob, validate=True), "<f4") for blob in blobs[-2:])
    return Regions(features.reshape(int(count), -1), _shares(boxes.reshape(int(count), 4), width, height))


def _tsv(path: Path) -> Entries:
    """The file is read through once; where each row starts is kept in the cache."""
    memo = cache_dir("region-files") / f"{key_of(_stamp(path))}.json"
    if not memo.is_file():
        rows = []
        offset = 0
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                fields = _fields(line[:1000].removeprefix(b"\xef\xbb\xbf"))
                if any(fields) and not line.startswith(b"#") and fields[0].lower() != b"image_id":
                    if len(fields) < 5 or not fields[3].isdigit() or b"\r" in line.rstrip():
                        raise InputError(
                            f"{path}, line {number}: expected image_id, image_w, image_h, num_boxes, boxes and "
                            "features, separated by tabs, in UTF-8 with a line feed after each row."
                        )
                    rows.append((fields[0].decode(errors="replace"), offset))
                offset += len(line)
        write_json(memo, rows)
    for name, offset in read_stored_json(memo):
        yield name, partial(_tsv_row, path, offset)


def _numpy(path: Path) -> Regions:
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return Regions(loaded)
    with loaded:
        names = [name for name in ("feat", "features", "x") if name in loaded]
        if not names:
            raise ValueError("it has no array named feat, features or x")
        if {"bbox", "image_w", "image_h"} <= set(loaded):
            return Regions(loaded[names[0]], _shares(loaded["bbox"], loaded["image_w"], loaded["image_h"]))
        return Regions(loaded[names[0]])


def _hdf5(path: Path) -> Entries:
    try:
        import h5py
    except ImportError:
        raise InputError(f"Reading {path} needs h5py: pip install 'mirrorlab[hdf5]'.") from None

    def named(name: str) -> Regions:  # Meshed-Memory's layout
        return Regions(file[name][()])

    def in_row(row: int) -> Regions:  # updown-baseline's
        features = file["features"][row]
        return Regions(features.reshape(int(file["num_boxes"][row]), -1) if features.ndim == 1 else features)

    file = h5py.File(path, "r")
    if "image_id" in file and "features" in file:
        for row, name in enumerate(file["image_id"][()].tolist()):
            yield name.decode() if isinstance(name, bytes) else str(int(name)), partial(in_row, row)
    else:
        for name in file:
            if name.endswith("_features"):
                yield name.removesuffix("_features"), partial(named, name)


def _entries(path: Path) -> Entries:
    if _TSV.fullmatch(path.name):
        yield from _tsv(path)
    elif path.suffix.lower() in (".npz", ".npy"):
        yield path.stem, partial(_numpy, path)
    elif path.suffix.lower() in (".h5", ".hdf5", ".hdf"):
        yield from _hdf5(path)


class RegionFiles:
    """One file, or all in a folder. Features are read when they are asked for."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"The region features {path} do not exist.")
        files = [path / name for name in list_files(path)] if path.is_dir() else [path]
        self.path = path
        self._entries = dict[str, tuple[Path, Callable[[], Regions]]]()
        self.stamp = cache(lambda: key_of(list(map(_stamp, files))))
        keys: dict[str, str] = {}  # by name
        for file in files:
            try:
                for name, read in _entries(file):
                    key = key_of_image(name)
                    if key in self._entries and file.suffix.lower() in (".npz", ".npy"):
                        earlier = self._entries[key][0]
                        raise InputError(f"Both {earlier} and {file} hold features of {name}. Name one folder of them.")
                    if key in self._entries and "/" in stem_of(name):  # a namesake in another folder
                        key = stem_of(name)
                    self._entries.setdefault(keys.setdefault(name.strip(), key), (file, read))
            except OSError as error:
                raise InputError(f"{file} cannot be read: {error}.") from error
        if not self._entries:
            raise InputError(f"{path} holds no region features. They are read from .tsv, .npz, .npy and .h5 files.")
        self._names = Names(keys.items())

    def keys(self) -> list[str]:
        return sorted(self._entries)

    def key(self, names: Sequence[str]) -> str | None:
        """Of an image's id or file. Its whole file name counts first, and then the first of `names` that fits."""
        whole = [file for name in names if is_image_name(file := Path(name).name) and file in self._names.exact]
        fitting = (set(self._names.fitting(name)) for name in whole or names)
        return next((keys.pop() for keys in fitting if len(keys) == 1), None)

    def check_unambiguous(self, images: Sequence[tuple[str, str]]) -> None:
        """`images` are ids with their files. Numbered features may fit both, and then mean different images."""
        both = [(self.key(names), self.key(names[1:]), names) for names in images]
        if all(by_file for _, by_file, _ in both) and (
            clashes := [names for one, other, names in both if one != other]
        ):
            name, file = clashes[0]
            raise InputError(
                f"The names in {self.path} fit both the images' ids and their files: {file} has the id {name}. "
                f"Name the features by the whole file name, as {Path(file).name} or {Path(file).name}.npz."
            )

    def read(self, key: str) -> Regions:
        file, read = self._entries[key]
        try:
            regions = read()
            features = np.asarray(regions.features, np.float32)
            if features.ndim not in (2, 3) or not features.size:  # a grid has three axes
                raise ValueError(f"their shape is {list(features.shape)}, not [regions, width]")
            if not np.isfinite(features).all():
                raise ValueError("not all are finite numbers")
        except (ValueError, TypeError, KeyError, OSError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"The features of {key} in {file} cannot be read: {error}.") from error
        return Regions(features.reshape(-1, features.shape[-1]), regions.boxes)
