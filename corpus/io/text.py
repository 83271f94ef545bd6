"""Text and JSON files, however they were saved."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import jsonc

from mirrorlab.corpus import limits
from mirrorlab.corpus.errors import InputError, log

ObjectHook = Callable[[dict[str, Any]], Any]


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file is needed.")
        size = path.stat().st_size
        if size <= limit:
            with path.open("rb") as file:
                data = file.read() if size else _read_stream(file, limit)
            if len(data) <= limit:
                return data
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    raise InputError(f"{path} is larger than the limit of {limit:,} bytes.")


def _read_stream(file: Any, limit: int) -> bytes:
    """A pipe states no size."""
    data = bytearray()
    while len(data) <= limit and (block := file.read(2**16)):
        data += block
    return bytes(data)


class Decoded(NamedTuple):
    text: str
    legacy: str | None  # the encoding, if it is not Unicode


def read_text(path: Path | str, encoding: str | None = None, setting: str | None = None) -> str:
    """A file's text, with "\\n" for every line end and no byte-order mark.

    `encoding` applies to a file that is not Unicode, and `setting` is how this command's user gives it.
    """
    text, legacy = decode_text(read_bytes(Path(path), limits.TEXT_BYTES), str(path), encoding)
    if legacy and not encoding:
        warn_of_guess(str(path), legacy, setting)
    return text


def warn_of_guess(name: str, guess: str, setting: str | None) -> None:
    other_way = f", or name its encoding with --set {setting}=NAME" if setting else ""
    log.warning("%s is not UTF-8; it was read as %s. If that is wrong, save it as UTF-8%s.", name, guess, other_way)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> Decoded:
    detected = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=limits.TEXT_BYTES)
    found = (detected["encoding"] or "utf-8").lower()
    legacy = None if found.startswith(("ascii", "utf")) else encoding or found
    try:
        text = data.decode(legacy or found)
    except UnicodeError as error:
        raise InputError(f"{name} cannot be read as {legacy or found} text: {error}.") from error
    text = text.replace("\ufeff", "").rstrip("\x00\x1a")
    if text.count("\x00") > 1 + len(text) // 1000:  # a stray one does no harm
        raise InputError(f"{name} is not a text file.")
    return Decoded(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), legacy)


def read_stored_json(path: Path | str) -> Any:
    """A file that mirrorlab wrote: strict UTF-8 and strict JSON."""
    data = read_bytes(Path(path), limits.TEXT_BYTES)
    try:
        return json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not valid JSON in UTF-8 ({error}).") from None


def read_json(path: Path | str, encoding: str | None = None) -> Any:
    """A JSON file's value. Comments and a comma before a closing bracket are allowed."""
    return parse_json(read_text(path, encoding), str(path))


def parse_json(text: str, name: str, hook: ObjectHook | None = None) -> Any:
    """`hook` may replace each object as it is read, to keep a large file small in memory."""
    try:
        try:
            value = json.loads(text, strict=False, object_hook=hook)
        except json.JSONDecodeError as error:
            if not text.strip():
                raise InputError(f"{name} is empty.") from None
            if not text[error.pos : error.pos + 1] or text[error.pos] not in "/,]}":
                raise
            value = jsonc.loads(text, strict=False, object_hook=hook)  # too slow for every large file
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        ) from None
    except InputError:
        raise
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"{name} is not valid JSON: {error}.") from None
    except RecursionError:
        raise _too_deep(name) from None
    _check_depth(value, name)
    return value


def _check_depth(value: Any, name: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.JSON_DEPTH):
        if not level:
            return
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
    if level:
        raise _too_deep(name)


def _too_deep(name: str) -> InputError:
    return InputError(f"{name} nests JSON deeper than the limit of {limits.JSON_DEPTH} levels.")
