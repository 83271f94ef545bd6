"""Splits that are kept in files of their own: lists of images, lists of classes, CelebA's partition."""

import re
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.corpus import limits
from mirrorlab.corpus.examples import SPLITS
from mirrorlab.corpus.formats.entries import UNLISTED, Annotations, Entry
from mirrorlab.corpus.formats.locate import Names, Tree
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.text import decode_text, read_bytes
from mirrorlab.corpus.options import ReadOptions

IMAGE_LISTS = r"(?:flickr\w*\.)?(?:train|val|valid|validation|dev|test)(?:_?images|_?list|_?ids)?\.(?:txt|lst)"
CLASS_LISTS = r"(?:train|val|trainval|test)classes\.txt"
PARTITION = r"list_eval_partition\.(?:txt|csv)"
_FLOWER_CLASSES = {f"class_{number:05}": "test" if number <= 20 else "train" for number in range(1, 103)}


def apply_split_lists(found: Annotations, trees: Sequence[Tree], options: ReadOptions) -> None:
    """Set the split of entries that have none, from the first folder whose lists mention any of them."""
    waiting = [entry for entry in found.entries if entry.split is None]
    for tree in trees if waiting else ():
        lists = [tree.root / name for name in tree.named(IMAGE_LISTS) if tree.root / name != found.path]
        pairs = [(line, _split_of(path)) for path in lists for line in _lines(path, found, options)]
        pairs += _partition(tree, found, options)
        if pairs and _by_image(found, waiting, pairs):
            return
        if _by_class(found, waiting, tree, options):
            return
    if {entry.label for entry in waiting} == set(_FLOWER_CLASSES):
        for entry in waiting:
            entry.split = _FLOWER_CLASSES[str(entry.label)]


def _split_of(path: Path) -> str:
    return split_of_path(re.sub("(?i)images|list|ids|classes", "", path.name.lower()), by_name=True) or "train"


def _lines(path: Path, found: Annotations, options: ReadOptions) -> list[str]:
    text, legacy = decode_text(read_bytes(path, limits.TEXT_BYTES), str(path), options.encoding)
    if legacy:
        found.encodings.setdefault(legacy, str(path))
    return [line.strip() for line in text.split("\n") if line.strip()]


def _partition(tree: Tree, found: Annotations, options: ReadOptions) -> list[tuple[str, str]]:
    lines = [line for name in tree.named(PARTITION)[:1] for line in _lines(tree.root / name, found, options)]
    rows = [re.split(r"[\s,;]+", line.replace('"', "")) for line in lines]
    return [(row[0], SPLITS[int(row[1])]) for row in rows if len(row) == 2 and row[1] in ("0", "1", "2")]


def _by_image(found: Annotations, entries: list[Entry], pairs: list[tuple[str, str]]) -> bool:
    known = Names((entry.image if isinstance(entry.image, str) else entry.id, entry) for entry in entries)
    listed = [(known.get(name), name, split) for name, split in dict.fromkeys(pairs)]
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
