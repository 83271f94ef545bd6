"""Decides whether a path that the user named may be written.

Name every output before any work is done, and write through the object that this returns:

    outputs = Outputs([table, chart], inputs=[results, references], overwrite=overwrite, option="--out")
    ...  # the work
    outputs.write(table, text_or_bytes)
    outputs.write_json(chart, value)

`Outputs(...)` touches nothing. It raises an InputError if an output is an input, or, without `overwrite`, if one exists
and lacks the mark. None stands for a path that was not given, so options can be passed as they are.

The mark is a line in the hidden file `.mirrorlab-outputs` beside the output, with its name and the SHA-256 of what was
written. So a file that was since edited or replaced is the user's. Runs and caches are folders of mirrorlab's own, and
are written with `files.py` alone.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from mirrorlab.common.errors import InputError, some
from mirrorlab.common.files import append_line, identity_of, json_text, naming, replace, write_bytes

MARKS = ".mirrorlab-outputs"

Named = str | PathLike[str] | None


class Outputs:
    """The paths that one command writes.

    An input may be a folder: then no unmarked file in it is replaced, even with `overwrite`. `option` is how the user
    names another place. With `folders`, an output may be a whole folder, which `move_in` puts in place.
    """

    def __init__(
        self,
        paths: Iterable[Named] = (),
        *,
        inputs: Iterable[Named] = (),
        overwrite: bool = False,
        option: str = "--out",
        folders: bool = False,
    ) -> None:
        self.overwrite = overwrite
        self.option = option
        self.folders = folders
        self._inputs = {identity_of(Path(one)) for one in inputs if one is not None} - {None}
        self._marks: dict[Path, set[str]] = {}
        self.check(paths)

    def check(self, paths: Iterable[Named]) -> None:
        """Refuse unless all may be written. For outputs whose names are known only after the first check."""
        seen: set[str] = set()
        folders: dict[Path, Path] = {}
        foreign = []
        for path in (Path(one) for one in paths if one is not None):
            if path.parent not in folders:
                self._check_folder(path.parent)
                folders[path.parent] = path.parent.resolve()
            place = os.path.normcase(folders[path.parent] / path.name)
            if place in seen:
                raise InputError(f"{path} is named for two outputs. Give each its own name.")
            seen.add(place)
            if self._is_foreign(path):
                foreign.append(str(path))
        if foreign and not self.overwrite:
            was, it = ("was", "it") if len(foreign) == 1 else ("were", "them")
            raise InputError(
                f"{some(foreign)} {was} not written by this version of mirrorlab, or {was} changed since. "
                f"Name another place with {self.option}, or replace {it} with --overwrite."
            )

    def is_own(self, path: Path) -> bool:
        """Whether mirrorlab wrote it, and nobody changed it since."""
        if path.is_symlink() or not path.exists() or not self._marks_in(path.parent):
            return False
        return _mark(path, _digest(path)) in self._marks_in(path.parent)

    def write(self, path: Named, content: str | bytes) -> None:
        """Atomically; text as UTF-8. It checks again, since the work may have taken hours."""
        assert path is not None
        target = Path(path)
        data = content.encode("utf-8") if isinstance(content, str) else content
        self.check([target])
        self._record(target, hashlib.sha256(data).hexdigest())
        write_bytes(target, data)

    def write_json(self, path: Named, value: object) -> None:
        self.write(path, json_text(value))

    def write_all(self, contents: Mapping[Path, bytes]) -> None:
        """All or none. A file that already holds these very bytes loses nothing, and is only marked."""
        changed = [path for path, data in contents.items() if not _holds(path, data)]
        self.check(changed)
        for path, data in contents.items():
            if path in changed:
                self.write(path, data)
            else:
                self._record(path, hashlib.sha256(data).hexdigest())

    def move_in(self, source: Path, path: Path) -> None:
        """Rename a finished file or folder of the same disk to `path`."""
        self.check([path])
        self._record(path, _digest(source))
        if source.is_dir() or path.is_dir():
            self.remove(path)
        replace(source, path)

    def remove(self, path: Path) -> None:
        """By the same rule as replacing it."""
        self.check([path])
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def remove_earlier(self, paths: Iterable[Path]) -> list[Path]:
        """Of these files, remove what an earlier command wrote. Returns the others: the user's, and inputs."""
        kept = []
        for path in paths:
            if self.is_own(path) and identity_of(path) not in self._inputs:
                path.unlink()
            else:
                kept.append(path)
        return kept

    def _check_folder(self, folder: Path) -> None:
        nearest = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, where a folder is needed. Name another place with {self.option}.")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"The folder {nearest} is read-only. Name another place with {self.option}.")

    def _is_foreign(self, path: Path) -> bool:
        """Raises for what not even `overwrite` allows."""
        if not os.path.lexists(path):
            return False
        another = f"Name another place with {self.option}."
        if identity_of(path) in self._inputs or (path.is_dir() and self._holds_input(path)):
            raise InputError(f"{path} is an input of this command, and would be lost. {another}")
        if path.exists() and not path.is_file() and not (self.folders and path.is_dir()):
            kind = "a folder" if path.is_dir() else "a device or a pipe"
            raise InputError(f"{path} is {kind}, where a file is to be written. {another}")
        if self.is_own(path):
            return False
        for folder in (path.parent.resolve() / path.name).parents:
            if identity_of(folder) in self._inputs:
                raise InputError(f"{path} exists in {folder}, which this command reads, and would be lost. {another}")
        return True

    def _holds_input(self, folder: Path) -> bool:
        return (
            self.folders and bool(self._inputs) and any(identity_of(one) in self._inputs for one in folder.rglob("*"))
        )

    def _marks_in(self, folder: Path) -> set[str]:
        if folder not in self._marks:
            file = folder / MARKS
            text = file.read_text(encoding="ascii", errors="replace") if file.is_file() else ""
            self._marks[folder] = set(text.splitlines())
        return self._marks[folder]

    def _record(self, path: Path, digest: str) -> None:
        """Before the output is replaced, and only by appending: a kill or a second command then loses no mark."""
        mark = _mark(path, digest)
        marks = self._marks_in(path.parent)
        if mark in marks:
            return
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            append_line(path.parent / MARKS, f"{mark}\n".encode())
        marks.add(mark)


def other_files(folder: Path, pattern: re.Pattern[str], written: Iterable[Path]) -> list[Path]:
    """The files of `folder` that are named like a command's outputs, and that it will not write this time."""
    found = {path.name for path in folder.glob("*") if pattern.fullmatch(path.name) and path.is_file()}
    return [folder / name for name in sorted(found.difference(path.name for path in written))]


def _mark(path: Path, digest: str) -> str:
    return f"{digest} {json.dumps(path.name)}"


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _digest(path: Path) -> str:
    """Of a file's content. A folder may hold gigabytes, so its files' names, sizes and times stand for it."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    states = ((one.relative_to(path).as_posix(), one.lstat()) for one in path.rglob("*") if not one.is_dir())
    listing = sorted((name, status.st_size, int(status.st_mtime)) for name, status in states)
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
