"""Splits that are kept in files of their own: lists of images, lists of classes, CelebA's partition."""

import re
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError
from mirrorlab.common.text import decode_text, read_bytes
from mirrorlab.corpus.examples import SPLITS
from mirrorlab.corpus.formats.celeba import cells_of, number_in
from mirrorlab.corpus.formats.entries import UNLISTED, Annotations, Entry
from mirrorlab.corpus.formats.locate import Names, Tree
from mirrorlab.corpus.formats.markup import unfenced
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.options import ReadOptions

IMAGE_LISTS = r"(?:flickr\w*\.)?(?:train|val|valid|validation|dev|test)(?:_?images|_?list|_?ids)?\.(?:txt|lst)"
CLASS_LISTS = r"(?:train|val|trainval|test)classes\.txt"
PARTITION = r"list_eval_partition\.(?:txt|csv)"
_FLOWER_CLASSES = {f"class_{number:05}": "test" if number <= 20 else "train" for number in range(1, 103)}


def apply_split_lists(found: Annotations, trees: Sequence[Tree], options: ReadOptions) -> None:
    """Set the split of entries that have none, from the first folder whose lists mention any of them."""
    waiting = [entry for entry in found.entries if entry.split is None]
    if waiting:
        for tree in trees:
            lists = [tree.root / name for name in tree.named(IMAGE_LISTS) if tree.root / name != found.path]
            pairs = [(line, _split_of(path)) for path in lists for line in _lines(path, found, options)]
            pairs += _partition(tree, found, options)
            if (pairs and _by_image(found, waiting, pairs)) or _by_class(found, waiting, tree, options):
                return
    if {entry.label for entry in waiting} == set(_FLOWER_CLASSES):
        for entry in waiting:
            entry.split = _FLOWER_CLASSES[str(entry.label)]


def _split_of(path: Path) -> str:
    return split_of_path(re.sub("(?i)images|list|ids|classes", "", path.name.lower()), by_name=True) or "train"


def _lines(path: Path, found: Annotations, options: ReadOptions) -> list[str]:
    text, legacy = decode_text(read_bytes(path, limits.TEXT_BYTES), str(path), options)
    if legacy:
        found.encodings.setdefault(legacy, str(path))
    return [line.strip() for line in unfenced(text).split("\n") if line.strip()]


def _partition(tree: Tree, found: Annotations, options: ReadOptions) -> list[tuple[str, str]]:
    """Each row has an image and a 0, 1 or 2, which stands after any number of the row."""
    pairs = []
    for name in tree.named(PARTITION)[:1]:
        for cells in map(cells_of, _lines(tree.root / name, found, options)):
            if len(cells) > 1 and (parts := [part for part in map(number_in, cells) if part in (0, 1, 2)]):
                pairs.append((next(filter(is_image_name, cells), cells[0]), SPLITS[int(parts[-1])]))
        if not pairs:
            raise InputError(f"{tree.root / name} gives no image a 0, 1 or 2 for its split. Correct it, or remove it.")
    return pairs


def _by_image(found: Annotations, entries: list[Entry], pairs: list[tuple[str, str]]) -> bool:
    known = Names((entry.image if isinstance(entry.image, str) else entry.id, entry) for entry in entries)
    listed = [(known.get(line) or known.get(_image_in(line)), line, split) for line, split in dict.fromkeys(pairs)]
    if not any(entry for entry, _, _ in listed):
        return False
    for entry, name, split in listed:
        if entry is None:
            found.problems.append(f"{name} is listed for {split}, but {found.path} has no captions for it.")
        elif entry.split in (None, split):
            entry.split = split
        else:
            found.entries.append(Entry(entry.id, entry.image, entry.captions, split, entry.label, entry.box))
    rest = UNLISTED if any(split == "train" for _, split in pairs) else "train"
    for entry in entries:
        entry.split = entry.split or rest
    return True


def _image_in(line: str) -> str:
    """A list may give each image's class after its name."""
    return re.sub(r"[\s,;]-?\d+$", "", line).rstrip(" \t,;")


def _by_class(found: Annotations, entries: list[Entry], tree: Tree, options: ReadOptions) -> bool:
    """Reed et al.'s lists. The published protocol trains on trainval; classes in no list make the missing split."""
    lists = {Path(name).name.lower().removesuffix("classes.txt"): name for name in tree.named(CLASS_LISTS)}
    if "trainval" in lists:
        lists = {"train": lists["trainval"]} | {name: path for name, path in lists.items() if name == "test"}
    splits = {label: split for split, name in lists.items() for label in _lines(tree.root / name, found, options)}
    if not any(entry.label in splits for entry in entries):
        return False
    rest = next((split for split in ("train", "test") if split not in lists), UNLISTED)
    for entry in entries:
        entry.split = splits.get(entry.label or "", rest)
    return True
