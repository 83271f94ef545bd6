"""Joining a data set's images with the extras that a system needs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.extras.types import NEEDS, NONE, Extras, Need
from mirrorlab.corpus.formats.annotated import FORMATS, MODEL_LABELLED, Noted, Notes
from mirrorlab.corpus.formats.locate import Names, Tree
from mirrorlab.corpus.io.folders import list_files, split_of_path
from mirrorlab.corpus.io.sources import ImageFile
from mirrorlab.corpus.loading.read import files_beside

_FROM_BOXES = ("place", "layout", "labels", "graph", "abstract graph", "pairs", "regions")
_ORIENTATION = 0x0112
_SIDEWAYS = (5, 6, 7, 8)
_VISDIAL_PREFIX = re.compile(r"(?i)visualdialog_[a-z]+\d{4}_")


def _by_name(notes: Notes) -> Names[Noted]:
    return Names((_VISDIAL_PREFIX.sub("", name), noted) for name, noted in notes.items())


def _tables(place: Path, need: str) -> Iterator[list[tuple[str | None, Names[Noted]]]]:
    """For each format its files, each with the split that it is named after."""
    tree = Tree(place, list_files(place)) if place.is_dir() else files_beside(place)
    for kind in FORMATS:
        names = tree.named(kind.files) if need in kind.serves else []
        names = sorted(names, key=lambda name: MODEL_LABELLED in name)  # people's boxes outrank a detector's
        yield [(split_of_path(name, by_name=True), _by_name(kind.notes(tree.root / name))) for name in names]


def _own_first(files: Sequence[tuple[str | None, Names[Noted]]], split: str) -> list[Names[Noted]]:
    """Two splits may use the same ids for different images."""
    return [table for _, table in sorted(files, key=lambda file: file[0] not in (None, split))]


def _size_of(example: Example) -> tuple[int, int]:
    """Of the whole image, upright; from a file's header alone."""
    if not isinstance(example.image, ImageFile):
        return example.image.open().size
    try:
        with Image.open(example.image.path, formats=("JPEG", "PNG")) as image:
            return image.size[::-1] if image.getexif().get(_ORIENTATION) in _SIDEWAYS else image.size
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return ImageFile(example.image.path).open().size


def _as_trained_on(example: Example, noted: Noted) -> Extras:
    """Training sees the central square of an image, or of the window around its box."""
    extras = noted.extras
    if not (extras.objects or extras.regions or extras.keypoints):
        return extras
    size = _size_of(example)
    left, top, right, bottom = example.image.window(size) if isinstance(example.image, ImageFile) else (0, 0, *size)
    x = (left + right) / 2
    y = (top + bottom) / 2
    half = min(right - left, bottom - top) / 2
    across, down = (stated / real for stated, real in zip(noted.size or size, size, strict=True))
    return extras.framed(((x - half) * across, (y - half) * down, (x + half) * across, (y + half) * down))


def _later_view(example: Example) -> Extras:
    """Spot-the-Diff keeps it beside the first, as ID_2."""
    first = example.image
    if isinstance(first, ImageFile) and (later := first.path.with_stem(f"{first.path.stem}_2")).is_file():
        return Extras(after=ImageFile(later))
    return NONE


def _extras_of(example: Example, tables: Sequence[Names[Noted]], wanted: Need) -> Extras:
    names = [_VISDIAL_PREFIX.sub("", name) for name in (example.id, example.image.name)]
    noted = next((fits[0] for table in tables for name in names if len(fits := table.fitting(name)) == 1), None)
    if noted is None:
        return _later_view(example) if "after" in wanted.fields else Extras(styles=example.styles)
    extras = _as_trained_on(example, noted)
    return replace(extras, styles=extras.styles * len(example.captions) or example.styles)


def attach_extras(corpus: Corpus, place: Path, need: str) -> Corpus:
    """From the files in the folder `place`, or beside the file. Images that have none are left out."""
    wanted = NEEDS[need]
    if not wanted.fields:
        return corpus
    formats = list(_tables(place, need))
    problems = list(corpus.problems)
    splits = dict[str, list[Example]]()
    for split, examples in corpus.splits.items():
        tables = [table for files in formats for table in _own_first(files, split)]
        for example in examples:
            try:
                found = _extras_of(example, tables, wanted)
            except InputError as error:
                problems.append(str(error))
                continue
            extras = Extras(**{name: getattr(found, name) for name in wanted.fields})
            if wanted.met(extras):
                splits.setdefault(split, []).append(replace(example, extras=extras))
    if not splits:
        raise InputError(
            f"This recipe learns from {wanted.what} for each image, and {place} has none for its images. "
            f"It looks for extras.json{' and for ' if wanted.sources else ''}{wanted.sources}."
            + (" `mirrorlab data annotate` makes boxes with a detector." if need in _FROM_BOXES else "")
        )
    if lacking := sum(map(len, corpus.splits.values())) - sum(map(len, splits.values())):
        log.warning("%d images lack %s, and are left out.", lacking, wanted.what)
    if "after" in wanted.fields:
        problems = [problem for problem in problems if not re.search(r"_(?:2|diff)\.\w+ has no captions", problem)]
    return replace(corpus, splits=splits, problems=tuple(problems))


def with_whole_stories(corpus: Corpus) -> Corpus:
    """Each story's frames in order, and in one split: that of the first that is held out, if any is."""
    stories: dict[tuple[str, ...], list[tuple[str, Example]]] = {}
    for split, examples in corpus.splits.items():
        for example in examples:
            stories.setdefault(example.extras.story, []).append((split, example))
    splits: dict[str, list[Example]] = {split: [] for split in corpus.splits}
    for frames in stories.values():
        frames.sort(key=lambda entry: entry[1].extras.frame)
        home = next((split for split, _ in frames if split != "train"), "train")
        splits[home] += [example for _, example in frames]
    if empty := [split for split, examples in splits.items() if not examples]:
        raise InputError(f"Too few stories: of {len(stories)}, none is left for the {empty[0]} split.")
    return replace(corpus, splits=splits)
