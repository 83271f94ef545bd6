"""Text and JSON files, however they were saved."""

import codecs
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mirrorlab.corpus import limits
from mirrorlab.corpus.encodings import guess_encoding, unicode_encoding
from mirrorlab.corpus.errors import InputError, log

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)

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


def read_text(path: Path | str, encoding: str | None = None) -> str:
    """A file's text, with "\\n" for every line end and no byte-order mark. The encoding is found unless given."""
    text, guessed = decode_text(read_bytes(Path(path), limits.TEXT_BYTES), str(path), encoding)
    if guessed:
        log.warning("%s is not valid UTF-8; it was read as %s.", path, guessed)
    return text


def decode_text(data: bytes, name: str, encoding: str | None = None) -> tuple[str, str | None]:
    """The text, and the encoding if it had to be guessed. `encoding` applies to what is not already Unicode."""
    guessed = None
    try:
        text = data.decode(unicode_encoding(data))
    except UnicodeDecodeError:
        guessed = None if encoding else guess_encoding(data, name)
        try:
            text = data.decode(encoding or guessed or "utf-8", errors="strict" if encoding else "replace")
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{name} cannot be read as {encoding}: {error}.") from error
    text = text.replace(codecs.BOM_UTF8.decode(), "").rstrip("\x00\x1a")
    if text.count("\x00") > 1 + len(text) // 1000:  # a stray one does no harm
        raise InputError(f"{name} is not a text file.")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), guessed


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
            value = json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(_blank, text)), strict=False, object_hook=hook)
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


def _blank(match: re.Match[str]) -> str:
    """Keep a string; of a comment keep the line ends, so that messages give true line numbers."""
    return match[1] or "\n" * match[0].count("\n")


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
