"""Text, JSON and TOML files, however they were saved."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import chardet
import jsonc
import tomli

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError

ObjectHook = Callable[[dict[str, Any]], Any]

# chardet is sure of these on any English text, also where it is UTF-8 with a stray byte.
_LATIN = ("cp1250", "cp1252", "cp1254", "cp1257", "cp1258")


class UnknownEncoding(InputError):
    """Text that cannot be read until its encoding is named. Leaving it out would lose captions."""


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


class Encoded(Protocol):
    """Options that may name a file's encoding, as the setting `prefix`.encoding."""

    prefix: ClassVar[str]

    @property
    def encoding(self) -> str | None: ...


class Decoded(NamedTuple):
    text: str
    legacy: str | None  # the encoding, if it is not Unicode


def read_text(path: Path | str, options: Encoded | None = None) -> str:
    """A file's text, with "\\n" for every line end and no byte-order mark."""
    return decode_text(read_bytes(Path(path), limits.TEXT_BYTES), str(path), options).text


def decode_text(data: bytes, name: str, options: Encoded | None = None) -> Decoded:
    """Give `options` where the user can set them: they may name the encoding, and a refusal says how."""
    encoding = _encoding_of(data, options.encoding if options else None)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _undecodable(name, error, options) from None
    text = text.replace("\ufeff", "").rstrip("\x00\x1a")
    if text.count("\x00") > 1 + len(text) // 1000:  # a stray one does no harm
        raise InputError(f"{name} is not a text file.")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text, None if encoding.startswith(("ascii", "utf")) else encoding)


def _encoding_of(data: bytes, named: str | None) -> str:
    """Where none is named and chardet is not sure, it is UTF-8, which then refuses the file."""
    found = chardet.detect(
        data if data[-1:].isascii() else data + b"\n\n",  # or it takes a last "é" for UTF-8 that was cut short
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=_LATIN,
        no_match_encoding=None,
        max_bytes=limits.TEXT_BYTES,
    )
    sure = (found["encoding"] or "").lower() if found["confidence"] > chardet.MINIMUM_THRESHOLD else ""
    if sure == "utf-8" and named and len(data.decode(named, "replace")) < len(data):
        return named  # a few characters of GBK, unlike those of a one-byte encoding, can be valid UTF-8 by chance
    return sure if sure.startswith(("ascii", "utf")) else named or sure or "utf-8"


def _undecodable(name: str, error: UnicodeDecodeError, options: Encoded | None) -> InputError:
    if error.encoding == "utf-8" and error.object.count(b"\0") > 1:
        return InputError(f"{name} is not a text file.")
    before = error.object[: error.start].decode(error.encoding, "replace")
    line = 1 + max(before.count("\n"), before.count("\r"))
    way_out = "Correct that line, or save the file as UTF-8."
    if options:
        way_out += (
            f" If the whole file has another encoding, name it: --set {options.prefix}.encoding=cp1252 is for Western "
            "Windows, and cp1250, cp1251, gbk and cp932 are others."
        )
    encoding = options.encoding if options and options.encoding and "utf" not in error.encoding else error.encoding
    return UnknownEncoding(
        f"Line {line:,} of {name} is not {encoding.upper()} text: "
        f"it has the byte {error.object[error.start]:#x} after {before[-20:]!r}. {way_out}"
    )


def read_stored_json(path: Path | str) -> Any:
    """A file that mirrorlab wrote: strict UTF-8 and strict JSON."""
    data = read_bytes(Path(path), limits.TEXT_BYTES)
    try:
        return json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not valid JSON in UTF-8 ({error}).") from None


def read_json(path: Path | str, options: Encoded | None = None) -> Any:
    """A JSON file's value. Comments and a comma before a closing bracket are allowed."""
    return parse_json(read_text(path, options), str(path))


def parse_json(text: str, name: str, hook: ObjectHook | None = None) -> Any:
    """`hook` may replace each object as it is read, to keep a large file small in memory."""
    if not text or text.isspace():
        raise InputError(f"{name} is empty.")
    try:
        try:
            value = json.loads(text, strict=False, object_hook=hook)
        except json.JSONDecodeError as error:
            if not text.startswith(("/", ",", "]", "}"), error.pos):
                raise
            value = jsonc.loads(text, strict=False, object_hook=hook)  # too slow for every large file
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        ) from None
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"{name} is not valid JSON: {error}.") from None
    except RecursionError:
        raise too_deep(name) from None
    _check_depth(value, name)
    return value


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path), str(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def parse_toml(text: str, name: str) -> dict[str, Any]:
    """Wrong syntax is a TOMLDecodeError. The standard library's parser takes gigabytes for one key of many parts."""
    try:
        table = tomli.loads(text)
    except tomli.TOMLDecodeError:
        raise
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"{name} is not valid TOML: {error}.") from None
    except RecursionError:
        raise too_deep(name) from None
    _check_depth(table, name)
    return table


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
        raise too_deep(name)


def too_deep(name: str) -> InputError:
    return InputError(f"{name} nests its lists or tables too deeply; the limit is {limits.JSON_DEPTH} levels.")
