"""Atomic writes, content keys, the cache folder and reading from its tables."""

import errno
import hashlib
import json
import mmap
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

PARTIAL = ".partial"
RETRY_PAUSES = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 1.0, 2.0)  # seconds
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_CANNOT = "Cannot write"


def cache_dir(name: str) -> Path:
    """A folder for things that can be rebuilt, under $MIRRORLAB_CACHE or the user's cache folder."""
    folder = _cache_root() / name
    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _cache_root() -> Path:
    return Path(os.environ.get("MIRRORLAB_CACHE") or user_cache_path("mirrorlab", appauthor=False))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Around code that writes `path`. The system's error for a full disk names no file; this one does."""
    try:
        yield
    except OSError as error:
        about = Path(error.filename) if isinstance(error.filename, str | Path) else None
        ours = about is not None and (about in (path, *path.parents) or about.name.startswith(f".{path.name}."))
        if error.errno is None or not (ours or error.errno in _NO_ROOM) or str(error.strerror).startswith(_CANNOT):
            raise
        advice = " Set MIRRORLAB_CACHE to another folder." if path.is_relative_to(_cache_root()) else ""
        raise OSError(error.errno, f"{_CANNOT} {path}: {error.strerror}.{advice}") from error


def replace(source: Path, target: Path) -> None:
    """Windows refuses while a reader, an indexer or a virus scanner holds either file, so this waits a few seconds."""
    for pause in RETRY_PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block ends well; readers never see half a file."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            replace(scratch, path)
        finally:
            with suppress(OSError):
                scratch.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8"))


def append_line(path: Path, line: bytes, ending: bytes = b"\n") -> None:
    """`line` has its own end. A last line that has none is first given `ending`."""
    with naming(path), path.open("ab+") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        unended = file.read(1) not in (b"", b"\n", b"\r")
        file.write(ending + line if unended else line)


def json_text(value: object) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: object) -> None:
    write_text(path, json_text(value))


def key_of(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def identity_of(path: Path) -> tuple[int, int] | None:
    """The same through every link and spelling."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def read_rows(table: "NDArray[Any]", rows: "NDArray[Any]") -> "NDArray[Any]":
    """A copy. The pages of a mapped file are left to the system's cache, so a process does not grow with its data."""
    taken = table[rows]
    if isinstance(table.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        table.base.madvise(mmap.MADV_DONTNEED)
    return taken


def prefetch_rows(table: "NDArray[Any]", rows: "NDArray[Any]") -> None:
    """Has the system read these rows of a mapped file in the background, for a file that is larger than memory."""
    if isinstance(table.base, mmap.mmap) and hasattr(mmap, "MADV_WILLNEED"):
        for start in (table.strides[0] * rows).tolist():
            before = start % mmap.PAGESIZE
            table.base.madvise(mmap.MADV_WILLNEED, start - before, before + table.strides[0])
