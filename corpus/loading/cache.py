"""Images decoded once at training size, and kept in the cache folder."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import PARTIAL, atomic, cache_dir, key_of, naming, write_json
from mirrorlab.corpus.examples import SPLITS, Corpus, Example
from mirrorlab.corpus.extras.types import NONE
from mirrorlab.corpus.framing import LONGEST_RATIO, Framing, RandomCrops, framed, scaled
from mirrorlab.corpus.io.sources import ImageSource, OnDisk
from mirrorlab.corpus.loading.splits import complete_splits

FORMAT_VERSION = 1  # of the cached files; raise it when decoding changes
_UNREADABLE = "unreadable"
_SETTLED_NS = 3 * 10**9  # some file systems keep times in steps of two seconds
_CHUNK = 16
_MEASURED = 32
UNCROPPED = "uncropped"  # in place of a framing: the images keep their proportions

Progress = Callable[[int], None]
Frame = Callable[[Image.Image], np.ndarray]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Prepared:
    """`images[split]` is a read-only uint8 [N, size, size, 3] array, aligned with `corpus.splits[split]`."""

    corpus: Corpus
    images: dict[str, np.ndarray]
    fingerprint: str
    after: dict[str, np.ndarray] = field(default_factory=dict)  # the same of the later images, where there are such


def prepare(corpus: Corpus, size: int, progress: Progress | None = None, framing: Framing = "centre") -> Prepared:
    """Decode every image, or find it in the cache. `progress(n)` is told of each n further images done.

    Unreadable images are left out and named in the problems. Should that empty one of the three splits,
    it is carved anew from the training images.
    """
    report = progress or (lambda count: None)
    splits = {}
    images = {}
    problems = list(corpus.problems)
    fingerprint = hashlib.sha256()
    stamps_by_split = {name: stamps_of([one.image for one in examples]) for name, examples in corpus.splits.items()}
    uncached = [stamps for stamps in stamps_by_split.values() if not _path(size, stamps, framing).is_file()]
    require_room(sum(map(len, uncached)) * size * size * 3)
    for name, examples in sorted(corpus.splits.items()):
        sources = [example.image for example in examples]
        stamps = stamps_by_split[name]
        images[name], skipped = _squares(sources, stamps, size, framing, report)
        kept = [row for row in range(len(examples)) if row not in skipped]
        splits[name] = tuple(examples[row] for row in kept)
        problems += skipped.values()
        for row in kept:
            fingerprint.update(_identity(name, examples[row], stamps[row]))
    usable = replace(corpus, splits={name: splits[name] for name in corpus.splits}, problems=tuple(problems))
    if problems and not any(splits.values()):
        raise InputError(f"No image could be read. The last problem: {problems[-1]}")
    if all(corpus.splits.get(name) for name in SPLITS) and not all(splits.values()):
        if not splits["train"]:
            raise InputError("No training image could be read; `mirrorlab data check` says why.")
        return prepare(complete_splits(usable), size, framing=framing)
    prepared = Prepared(usable, {name: images[name] for name in corpus.splits}, fingerprint.hexdigest()[:16])
    paired = any(example.extras.after for examples in splits.values() for example in examples[:1])
    return _with_later_images(prepared, size, framing) if paired else prepared


def _with_later_images(prepared: Prepared, size: int, framing: Framing) -> Prepared:
    """A pair with one unreadable image is left out whole."""
    corpus = prepared.corpus
    after = {}
    identity = [prepared.fingerprint]
    for name, examples in corpus.splits.items():
        sources = [example.extras.after or example.image for example in examples]
        identity.append(key_of(stamps := stamps_of(sources)))
        after[name], skipped = _squares(sources, stamps, size, framing, lambda count: None)
        if skipped:
            splits = {**corpus.splits, name: [example for row, example in enumerate(examples) if row not in skipped]}
            rest = replace(corpus, splits=splits, problems=(*corpus.problems, *skipped.values()))
            return prepare(complete_splits(rest), size, framing=framing)
    return replace(prepared, fingerprint=key_of(identity), after=after)


def _identity(split: str, example: Example, stamp: str) -> bytes:
    extras = [] if example.extras is NONE else [repr(replace(example.extras, after=None))]
    return json.dumps([split, example.id, example.captions, example.label, stamp, *extras]).encode()


def in_threads(work: Callable[[ImageSource], Result], sources: Sequence[ImageSource]) -> Iterator[Result]:
    """`map` over threads, with few results waiting at any time."""
    workers = min(os.cpu_count() or 1, 8)

    def several(start: int) -> list[Result]:
        return [work(source) for source in sources[start : start + _CHUNK]]

    starts = range(0, len(sources), _CHUNK)
    with ThreadPoolExecutor(workers) as pool:
        for first in range(0, len(starts), 4 * workers):
            for results in pool.map(several, starts[first : first + 4 * workers]):
                yield from results


def stamps_of(sources: Sequence[ImageSource]) -> list[str]:
    """Each image's stamp. Files are read again only if their place, size or times have changed."""
    key = _key_of_files(sources)
    memo = cache_dir("stamps") / f"{key}.json"
    known = _read_record(memo).get("stamps") if key else None
    if isinstance(known, list) and len(known) == len(sources):
        return known
    stamps = list(in_threads(_stamp, sources))
    if key and _UNREADABLE not in stamps:
        write_json(memo, {"version": FORMAT_VERSION, "stamps": stamps})
    return stamps


def _key_of_files(sources: Sequence[ImageSource]) -> str | None:
    """None when the files' times cannot vouch for their contents."""
    digest = hashlib.sha256()
    settled = time.time_ns() - _SETTLED_NS
    for source in sources:
        if not isinstance(source, OnDisk):
            return None
        try:
            stat = source.path.stat()
        except OSError:
            return None
        if max(stat.st_mtime_ns, stat.st_ctime_ns) > settled:
            return None
        digest.update(ascii((source, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()[:32]


def _stamp(source: ImageSource) -> str:
    try:
        return source.stamp()
    except (InputError, OSError):
        return _UNREADABLE


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("version") == FORMAT_VERSION else {}


def pixels_or_problem(source: ImageSource, frame: Frame) -> np.ndarray | str:
    """The framed pixels, or what is wrong with the image."""
    try:
        return frame(source.open())
    except InputError as error:
        return str(error)


def _path(size: int, stamps: Sequence[str], framing: str) -> Path:
    parts = [] if framing == "centre" else [framing]
    return cache_dir("pictures") / f"{key_of(FORMAT_VERSION, size, stamps, *parts)}.rgb"


def _squares(
    sources: Sequence[ImageSource], stamps: Sequence[str], size: int, framing: Framing, progress: Progress
) -> tuple[np.ndarray, dict[int, str]]:
    """The readable images, and for each other row its problem."""
    path = _path(size, stamps, framing)
    shapes, skipped = _cached(path, sources, partial(framed, size=size, framing=framing), size, progress)
    shape = (len(shapes), size, size, 3)
    return (np.memmap(path, np.uint8, "r", shape=shape) if shape[0] else np.zeros(shape, np.uint8)), skipped


def prepare_crops(examples: Sequence[Example], shorter_side: int, size: int, progress: Progress) -> RandomCrops:
    """For crops of `size` px from these images, which `prepare` has found readable, scaled to that `shorter_side`."""
    sources = [example.image for example in examples]
    path = _path(shorter_side, stamps_of(sources), UNCROPPED)
    shapes, skipped = _cached(path, sources, partial(scaled, shorter_side=shorter_side), shorter_side, progress)
    if skipped:
        raise InputError(f"An image changed during the run: {next(iter(skipped.values()))}")
    lengths = 3 * shapes.prod(axis=1)
    return RandomCrops(np.memmap(path, np.uint8, "r"), lengths.cumsum() - lengths, shapes, size)


def image_bytes(examples: Sequence[Example], size: int, framing: str) -> int:
    """What these images take in the cache. For `UNCROPPED` ones it is an estimate, from the proportions of a few."""
    ratios = []
    if framing == UNCROPPED:
        for example in examples[:: len(examples) // _MEASURED + 1]:
            with suppress(InputError):
                sides = example.image.open().size
                ratios.append(min(max(sides) / min(sides), LONGEST_RATIO))
    return round(len(examples) * size * size * 3 * fmean(ratios or [1]))


def is_cached(examples: Sequence[Example], size: int, framing: str) -> bool:
    return _path(size, stamps_of([example.image for example in examples]), framing).is_file()


def require_room(needed: int) -> None:
    """For so many bytes of decoded images."""
    folder = cache_dir("pictures")
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The decoded images need {needed / 1e6:,.0f} MB in {folder}, which has {free / 1e6:,.0f} MB free. "
            "Make room, or name another folder in MIRRORLAB_CACHE."
        )


def _cached(
    path: Path, sources: Sequence[ImageSource], frame: Frame, size: int, progress: Progress
) -> tuple[np.ndarray, dict[int, str]]:
    """The height and width [N, 2] of each readable image in the file, and for each other row its problem."""
    with naming(path), FileLock(path.with_suffix(".lock")):
        if found := _cached_before(path, sources, frame, size):
            progress(len(sources))
            return found
        return _fill(path, sources, frame, size, progress)


def _cached_before(
    path: Path, sources: Sequence[ImageSource], frame: Frame, size: int
) -> tuple[np.ndarray, dict[int, str]] | None:
    """None unless the cache is whole, and every image that it lacks is still unreadable."""
    record = _read_record(path.with_suffix(".json"))
    rows = record.get("skipped")
    if not isinstance(rows, list) or not path.is_file():
        return None
    shapes = np.array(record["shapes"]) if "shapes" in record else np.full((len(sources) - len(rows), 2), size)
    if path.stat().st_size != 3 * shapes.prod(axis=1).sum():
        return None
    skipped = {row: problem for row in rows if isinstance(problem := pixels_or_problem(sources[row], frame), str)}
    return (shapes, skipped) if len(skipped) == len(rows) else None


def _fill(
    path: Path, sources: Sequence[ImageSource], frame: Frame, size: int, progress: Progress
) -> tuple[np.ndarray, dict[int, str]]:
    path.with_suffix(".json").unlink(missing_ok=True)
    for abandoned in path.parent.glob(f".{path.stem}.*{PARTIAL}"):
        abandoned.unlink()
    require_room(len(sources) * size * size * 3)
    shapes = []
    skipped = {}
    with atomic(path) as scratch, scratch.open("wb") as file:
        for row, outcome in enumerate(in_threads(lambda source: pixels_or_problem(source, frame), sources)):
            if isinstance(outcome, str):
                skipped[row] = outcome
            else:
                shapes.append(outcome.shape[:2])
                file.write(outcome.tobytes())
            progress(1)
    record: dict[str, Any] = {"version": FORMAT_VERSION, "skipped": list(skipped)}
    if any(shape != (size, size) for shape in shapes):
        record["shapes"] = shapes
    write_json(path.with_suffix(".json"), record)
    return np.array(shapes, np.int64).reshape(-1, 2), skipped
