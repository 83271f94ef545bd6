"""Listing folders the same way on every system."""

import os
import re
import unicodedata
from pathlib import Path

from mirrorlab.common.errors import InputError, log

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "system volume information"}
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def is_litter(name: str) -> bool:
    """Whether a file or folder was left by an operating system, an editor or a version-control tool."""
    return (name.startswith((".", "~$")) and name not in (".", "..")) or name.lower() in _LITTER


def list_files(folder: Path) -> list[str]:
    """Every file below `folder`, as sorted relative paths with forward slashes. Links are followed, loops not."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder." if folder.exists() else f"There is no folder {folder}.")
    found = []
    waiting = [(str(folder), "", frozenset({os.path.realpath(folder)}))]
    while waiting:
        current, prefix, above = waiting.pop()
        try:
            with os.scandir(current) as listing:
                entries = [entry for entry in listing if not is_litter(entry.name)]
        except OSError as error:
            if not prefix:
                raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
            log.warning("Cannot list %s: %s.", current, error.strerror)
            continue
        for entry in entries:
            if not _is_folder(entry):
                found.append(prefix + entry.name)
            elif (real := os.path.realpath(entry.path)) not in above:
                waiting.append((entry.path, f"{prefix}{entry.name}/", above | {real}))
    return sorted(found)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def split_named(word: str) -> str | None:
    """ "train", "val" or "test" for any usual name of a split, such as "Validation" or "train2017"."""
    word = unicodedata.normalize("NFKC", word).strip().rstrip(".")
    return _SPLITS.get(re.sub(r"[\s_-]*(set|split|data|images?|imgs)?[\s_-]*\d*$", "", word.lower()[:40]))


def split_of_path(relative: str, *, by_name: bool = False) -> str | None:
    """The split that a folder of this path is named after; with `by_name`, first a word of the file's name."""
    *folders, name = relative.split("/")
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name) if by_name else []
    if len(named := {split_named(word) for word in words} - {None}) == 1:
        return named.pop()
    return next(filter(None, map(split_named, reversed(folders))), None)
