"""Finding the image that a name, a path or an id means. Training and scoring both match names here."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import unquote

from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import is_image_name

Value = TypeVar("Value")

IMAGE_FOLDER = re.compile(
    r"(?i)(?:.*[\W_])?(?:images?|imgs?|pictures|pics|photos|jpe?g|png)|flicke?r\w*dataset|img_\w+"
)
_CAPTION_NUMBER = re.compile(r"(?:#\w{1,8})?#\d+$")
_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")
_LOCAL_FILE = "/data/local-files/?d="
_MOST_NAMESAKES = 200


@dataclass(frozen=True)
class Tree:
    """A folder and the relative paths of its files."""

    root: Path
    files: list[str]
    packed: Mapping[str, Path] = field(default_factory=dict)  # where those that came out of an archive lie

    def named(self, pattern: str) -> list[str]:
        """The files whose whole name matches, in any case."""
        match = re.compile(pattern, re.IGNORECASE).fullmatch
        return [name for name in self.files if match(name, name.rfind("/") + 1)]


def without_caption_number(name: str) -> str:
    """Flickr writes `name.jpg#0`, and Flickr8k-CN `name.jpg#zhc#0`."""
    return _CAPTION_NUMBER.sub("", name) if "#" in name else name


def stem_of(name: str) -> str:
    """A path in the form in which paths are compared: no image extension, one case, one Unicode form."""
    name = name.replace("\\", "/")
    name = name.rpartition(".")[0] if is_image_name(name) else name
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def bare_name(name: str) -> str:
    return stem_of(name).rpartition("/")[2]


def key_of_image(name: str) -> str:
    """The same for `42`, `000000000042.jpg` and `val2014/COCO_val2014_000000000042.jpg`."""
    bare = bare_name(name.strip())
    return number[1] if (number := _NUMBER.fullmatch(bare)) else bare


def before_upload(reference: str) -> str | None:
    """The name of an image before Label Studio took it in, if this is an address of that program."""
    if upload := _UPLOAD.search(reference):
        return unquote(upload[1])
    return unquote(reference.partition(_LOCAL_FILE)[2]) or None


class Names(Generic[Value]):
    """Values by image path or id. Extensions, case and outer folders may differ, and so may a number's zeros."""

    def __init__(self, pairs: Iterable[tuple[str, Value]]) -> None:
        self.exact: dict[str, list[Value]] = defaultdict(list)
        self.whole: dict[str, list[Value]] = defaultdict(list)  # by `stem_of`
        self.tails: dict[str, list[Value]] = defaultdict(list)  # by every ending of that
        self.numbers: dict[str, list[Value]] = defaultdict(list)
        self._folders: dict[str, set[str]] = defaultdict(set)  # the bare names in each innermost folder
        for name, value in pairs:
            tails = _tails(stem_of(name))
            self.exact[name].append(value)
            self.whole[tails[0]].append(value)
            for tail in tails:
                self.tails[tail].append(value)
            if number := _NUMBER.fullmatch(name[:-2] if name.endswith(".0") else tails[-1]):  # pandas writes 7.0
                self.numbers[number[1]].append(value)
            if tails[1:]:
                self._folders[tails[-2].partition("/")[0]].add(tails[-1])

    def longest_tail(self, stem: str) -> str:
        """Of those that a known name ends in; empty if there is none."""
        return next((tail for tail in _tails(stem) if tail in self.tails), "")

    def by_path(self, name: str) -> list[Value]:
        stem = stem_of(name)
        return self.exact.get(name) or self.whole.get(stem) or self.tails.get(self.longest_tail(stem), [])

    def get(self, name: str) -> Value | None:
        """By path alone, where that is unambiguous. Of paths that differ only in their extension, the last counts."""
        values = self.whole.get(stem_of(name), [])[-1:] or self.by_path(name)
        return values[0] if len(values) == 1 else None

    def fitting(self, name: str) -> list[Value]:
        """All that fit best, by path or else by number. cats/1.jpg is not dogs/1.jpg, if both folders are known."""
        *folders, bare = stem_of(name).split("/")
        values = self.by_path(name)
        if values and folders and folders[-1] in self._folders and bare not in self._folders[folders[-1]]:
            return self.whole.get(bare, [])
        return values or self.numbers.get(key_of_image(bare.removesuffix(".0")), [])


def _tails(stem: str) -> list[str]:
    parts = stem.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Match(NamedTuple):
    """`names` has several files when nothing tells them apart. A match that is not `sure` gives way to others."""

    names: list[str]
    sure: bool = True
    elsewhere: bool = False  # the reference gave another folder


class ImageIndex:
    """The images of a tree, by every ending of their paths."""

    def __init__(self, tree: Tree) -> None:
        self.root = tree.root
        self._packed = tree.packed
        self.names = [name for name in tree.files if is_image_name(name)]
        self._known = Names((name, name) for name in self.names)

    def __len__(self) -> int:
        return len(self.names)

    def has_stem(self, name: str) -> bool:
        return stem_of(name.rpartition("/")[2]) in self._known.tails

    def knows(self, reference: str) -> bool:
        """Whether an image of this name or number is here, in any folder."""
        names = [bare_name(name) for name in (reference.split("?")[0], before_upload(reference)) if name]
        here = any(name in self._known.tails or name in self._known.numbers for name in names)
        return here or any(name in self._uploaded for name in names[1:])

    def path_of(self, name: str) -> Path:
        return self._packed.get(name) or self.root / name

    def prefix_of(self, folder: Path) -> str | None:
        """A folder's path from the root, ending in a slash; None if it lies outside."""
        inner = Path(os.path.normpath(folder.absolute()))
        outer = os.path.normpath(self.root.absolute())
        return "".join(f"{part}/" for part in inner.relative_to(outer).parts) if inner.is_relative_to(outer) else None

    def find(self, reference: str, folder: Path, prefix: str | None, split: str | None) -> Match:
        """The file meant by a reference that was read in `folder`, whose `prefix_of` is `prefix`."""
        match = self._find(reference, folder, prefix, split)
        if not match.names and (original := before_upload(reference)):
            names = self._find(original, folder, prefix, split).names or self._uploaded.get(stem_of(original), [])
            return Match(names, sure=False)
        return match

    @cached_property
    def _uploaded(self) -> dict[str, list[str]]:
        """An upload's spaces become underscores, and it loses most punctuation."""
        names = defaultdict(list)
        for name in self.names:
            names[re.sub(r"[^-\w.]", "", bare_name(name).strip().replace(" ", "_"))].append(name)
        return names

    def _find(self, reference: str, folder: Path, prefix: str | None, split: str | None) -> Match:
        reference = reference.replace("\\", "/")
        if "://" in reference:
            reference = unquote(reference.partition("://")[2].split("?")[0])
        stem = stem_of(re.sub("/+", "/", reference).removeprefix("./"))
        if prefix is not None and (names := self._known.whole.get(stem_of(prefix + "/")[:-1] + stem)):
            return self._choose(names, reference, prefix, split)
        leaves = reference.startswith(("/", "../")) or reference[1:3] == ":/"
        if leaves and not reference.startswith("//") and _is_file(folder / reference):
            path = Path(os.path.normpath(folder / reference))
            inside = self.prefix_of(path.parent)
            return Match([str(path.absolute()) if inside is None else inside + path.name])
        if tail := self._known.longest_tail(stem):
            match = self._choose(self._known.tails[tail], reference, prefix, split)
            elsewhere = tail != stem and (tail not in self._known.whole or "/" not in tail)
            return Match(match.names, match.sure and not elsewhere, elsewhere)
        if names := self._known.numbers.get(stem):  # a spreadsheet or JSON dropped the leading zeros
            return Match(self._choose(names, reference, prefix, split).names, sure=False)
        if prefix is not None and not leaves and _is_file(folder / reference):  # no image's extension
            return Match([prefix + reference])
        return Match([])

    def _choose(self, names: list[str], reference: str, prefix: str | None, split: str | None) -> Match:
        written = reference.rpartition("/")[2]
        extension = written.rpartition(".")[2].lower() if is_image_name(written) else ""

        def fit(name: str) -> tuple[bool, ...]:
            folder, _, own = name.rpartition("/")
            return (
                own.lower().endswith(f".{extension}"),
                written in (own, own.rpartition(".")[0]),
                name.startswith(prefix or ""),
                split is not None and split_of_path(name) == split,
                any(map(IMAGE_FOLDER.fullmatch, folder.split("/"))),
            )

        if 1 < len(names) <= _MOST_NAMESAKES:
            best = max(map(fit, names))
            names = [name for name in names if fit(name) == best]
            if all(_same_file(self.path_of(names[0]), self.path_of(name)) for name in names[1:]):
                names = [min(names, key=len)]
        return Match(names, sure=not extension or names[0].lower().endswith(f".{extension}"))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):  # too long for a name, or holding a zero byte
        return False


def _same_file(one: Path, other: Path) -> bool:
    return _is_file(one) and _is_file(other) and filecmp.cmp(one, other, shallow=False)
