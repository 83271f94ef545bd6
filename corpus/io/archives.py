"""Unpacking zip and tar files within limits, and never outside the target folder."""

import bz2
import gzip
import hashlib
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet
from filelock import FileLock

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import PARTIAL, atomic, cache_dir, key_of, naming
from mirrorlab.corpus.io.folders import is_litter
from mirrorlab.corpus.options import ReadOptions

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)
_COMPRESSED: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
_ZIP64_END = re.compile(rb"PK\x06\x06.{28}(?P<members>.{8}).{16}PK\x06\x07", re.DOTALL)
_UTF8_FLAG = 0x800
_NAME_ENCODINGS = ("utf-8", "cp437", "cp852", "cp857", "cp866", "cp932", "cp949", "gb18030")


class Budget:
    """Counts what an archive unpacks to, and refuses once that passes a limit."""

    def __init__(self, path: Path, most: int | None = None) -> None:
        by_ratio = max(limits.ARCHIVE_RATIO_FROM, limits.ARCHIVE_RATIO * path.stat().st_size)
        self.path = path
        self.most = min(most or limits.ARCHIVE_BYTES, by_ratio)
        self.spent = 0
        self.members = 0

    def spend(self, size: int, members: int = 1) -> None:
        self.spent += size
        self.members += members
        if self.spent > self.most:
            raise InputError(f"{self.path} unpacks to more than {self.most:,} bytes, the limit for a file of its size.")
        if self.members > limits.ARCHIVE_MEMBERS:
            raise InputError(f"{self.path} holds more files than the limit of {limits.ARCHIVE_MEMBERS:,}.")


def unpack(
    path: Path, folder: Path, wanted: Callable[[str], bool] = lambda name: True, encoding: str | None = None
) -> None:
    """Write the archive's regular files below `folder`. Links and devices are passed over.

    `encoding` is that of a zip file's names, where it does not state one.
    """
    root = folder.resolve()
    try:
        for name, file in _zip_members(path, encoding) if is_zip(path) else _tar_members(path):
            parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
            target = root.joinpath(*parts)
            escapes = name.startswith(("/", "\\")) or ".." in parts or not parts or ":" in parts[0][1:2]
            if escapes or not target.resolve().is_relative_to(root):
                raise InputError(f"{path} was refused: {name!r} would be written outside {folder}.")
            if not any(map(is_litter, parts)) and wanted("/".join(parts)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as out:
                    shutil.copyfileobj(file, out)
    except UnicodeDecodeError as error:
        raise InputError(f"The file names in {path} are not in {encoding or 'UTF-8'}: {error}.") from error
    except (*DAMAGE, RuntimeError) as error:  # zipfile's way to say encrypted, or an unknown compression
        raise InputError(f"{path} is damaged, or not an archive that can be read: {error}.") from error


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def open_zip(path: Path, encoding: str | None = None) -> zipfile.ZipFile:
    """The number of members is checked first, since zipfile lists them all in memory."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**17))
        if end := _ZIP64_END.search(file.read()):
            Budget(path).spend(0, int.from_bytes(end["members"], "little"))
    return zipfile.ZipFile(path, metadata_encoding=encoding)


def name_encoding(path: Path, options: ReadOptions | None) -> str | None:
    """Of the names in a zip file that does not state it. None is the format's own, cp437."""
    if not is_zip(path):
        return None
    try:
        with open_zip(path) as archive:
            unstated = [member.orig_filename for member in archive.infolist() if not member.flag_bits & _UTF8_FLAG]
    except (*DAMAGE, RuntimeError, UnicodeDecodeError):  # unpacking names the damage
        return None
    names = [name.encode("cp437") for name in unstated if not name.isascii()]
    if not names:
        return None
    data = b"\n".join(names) + b"\n"
    guess = chardet.detect(data, include_encodings=_NAME_ENCODINGS, no_match_encoding=None, max_bytes=len(data))
    if guess["encoding"] == "utf-8":
        return "utf-8"
    if options and options.encoding:
        return options.encoding
    if data.decode(guess["encoding"] or "utf-8", "replace") == data.decode("cp437"):
        return None
    way_out = "Unpack it, and give the folder."
    if options:
        way_out += (
            f" Or name the encoding: --set {options.prefix}.encoding=cp850 is for an archive of Western Windows, "
            "and cp852, cp866, gbk and cp932 are others."
        )
    example = names[0].decode("ascii", "replace")
    raise InputError(f"{path} does not state the encoding of its file names, such as {example}. {way_out}")


def _zip_members(path: Path, encoding: str | None) -> Iterator[tuple[str, IO[bytes]]]:
    budget = Budget(path)
    with open_zip(path, encoding) as archive:
        for member in archive.infolist():
            budget.spend(member.file_size)  # zipfile never gives more than the stated size
        for member in archive.infolist():
            if not member.filename.endswith(("/", "\\")) and not stat.S_ISLNK(member.external_attr >> 16):
                with archive.open(member) as file:
                    yield member.filename, file


def _tar_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    budget = Budget(path)
    with tarfile.open(path) as archive:
        for member in archive:
            budget.spend(member.size)
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file
        while block := archive.fileobj.read(2**20):  # a compressed stream is checked only at its end
            budget.spend(len(block), members=0)


def unpacked_place(path: Path, purpose: str) -> Path:
    """A name in the cache for something made from this file as it is now."""
    info = path.stat()
    with path.open("rb") as file:
        file.seek(max(0, info.st_size - 2**20))
        tail = hashlib.sha256(file.read()).hexdigest()
    key = key_of(1, purpose, str(path.resolve()), info.st_size, info.st_mtime_ns, info.st_ctime_ns, tail)
    return cache_dir("unpacked") / key


def unpacked(path: Path, options: ReadOptions | None = None) -> Path:
    """A folder in the cache with the archive's contents."""
    encoding = name_encoding(path, options)
    folder = unpacked_place(path, f"folder in {encoding}" if encoding else "folder")
    with naming(folder), FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            log.info("Unpacking %s into %s.", path, folder)
            scratch = folder.with_suffix(PARTIAL)
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                unpack(path, scratch, encoding=encoding)
                scratch.replace(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def plain_tar(path: Path) -> Path:
    """The file itself or, if it is compressed, a plain copy in the cache that can be read at any offset."""
    with path.open("rb") as file:
        opener = _COMPRESSED.get(file.read(3))
    if opener is None:
        return path
    copy = unpacked_place(path, "tar").with_suffix(".tar")
    budget = Budget(path)
    if not copy.is_file():
        try:
            with opener(path) as source, atomic(copy) as scratch, scratch.open("wb") as out:
                while block := source.read(2**20):
                    budget.spend(len(block), members=0)
                    out.write(block)
        except DAMAGE as error:
            raise InputError(f"{path} is damaged: {error}.") from error
    return copy
