"""Parquet tables that name their images or hold them."""

import hashlib
import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError
from mirrorlab.common.files import atomic, write_json
from mirrorlab.corpus.formats.cells import Row
from mirrorlab.corpus.formats.columns import SAMPLE_ROWS, find_columns
from mirrorlab.corpus.formats.entries import Annotations, as_text
from mirrorlab.corpus.formats.names import fold
from mirrorlab.corpus.formats.rows import add_rows
from mirrorlab.corpus.io.archives import Budget, unpacked_place
from mirrorlab.corpus.io.sources import ImageSlice
from mirrorlab.corpus.options import ReadOptions

_ID_NAMES = ("filename", "imageid", "imgid", "id", "key")


def read_parquet(path: Path, options: ReadOptions) -> Annotations:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = _rows(path, file, options)
            top = list(islice(rows, SAMPLE_ROWS))
            columns = find_columns(path, [row for _, row in top], options)
            return add_rows(Annotations("parquet", path), columns, chain(top, rows), options)
    except (pa.ArrowException, UnicodeDecodeError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{path} is damaged, or not a Parquet file: {error}") from error


def _rows(path: Path, file: Any, options: ReadOptions) -> Iterator[tuple[str, Row]]:
    budget = Budget(path)
    for group in range(file.num_row_groups):
        budget.spend(file.metadata.row_group(group).total_byte_size)
    held = [field.name for field in file.schema_arrow if _holds_images(file, field)]
    held = [name for name in held if not options.picture_column or fold(name) == fold(options.picture_column)]
    places = {name: _places(path, file, name) for name in held}
    plain = [name for name in file.schema_arrow.names if name not in held]
    ids = next((name for usual in _ID_NAMES for name in plain if fold(name) == usual), None)
    batches = file.iter_batches(1024, columns=plain)
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        row = {name: cell.decode(errors="replace") if isinstance(cell, bytes) else cell for name, cell in row.items()}
        for column, (blob, cells) in places.items():
            name, offset, length, digest = cells[number]
            shown = f"{path}::{name or as_text(row.get(ids)) or digest}"
            row[column] = ImageSlice(blob, offset, length, shown) if length else name
        yield f"row {number + 1}", row


def _holds_images(file: Any, field: Any) -> bool:
    """Hugging Face's {"bytes": ..., "path": ...}, alone or in a list; or bare bytes that are not text."""
    import pyarrow as pa

    item = field.type.value_type if pa.types.is_list(field.type) else field.type
    if pa.types.is_struct(item):
        return item.get_field_index("bytes") >= 0
    if not (pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)):
        return False
    first = next(file.iter_batches(16, columns=[field.name]), None)
    return first is not None and any(b"\x00" in (cell or b"") for cell in first.column(0).to_pylist())


def _places(path: Path, file: Any, column: str) -> tuple[Path, list[Any]]:
    """Parquet cannot give one row cheaply, so the images are copied to the cache once, end to end.

    Returns that file and, for each row, its image's name, offset, length and digest.
    """
    blob = unpacked_place(path, column).with_suffix(".bin")
    try:
        record = json.loads(blob.with_suffix(".json").read_bytes())
        if record["version"] == 1 and record["bytes"] == blob.stat().st_size:
            return blob, record["cells"]
    except (OSError, ValueError, KeyError):
        pass
    with atomic(blob) as scratch, scratch.open("wb") as out:
        cells = list(_copy(path, file, column, out))
    write_json(blob.with_suffix(".json"), {"version": 1, "bytes": blob.stat().st_size, "cells": cells})
    return blob, cells


def _copy(path: Path, file: Any, column: str, out: IO[bytes]) -> Iterator[tuple[str, int, int, str]]:
    offsets: dict[str, int] = {}
    for batch in file.iter_batches(32, columns=[column]):
        for cell in batch.column(0).to_pylist():
            if isinstance(cell, list):  # a row about several images is about no one of them
                cell = cell[0] if len(cell) == 1 else None
            data, name = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
            data = data or b""
            if len(data) > limits.IMAGE_BYTES:
                raise InputError(f"{path} holds an image above the limit of {limits.IMAGE_BYTES:,} bytes.")
            digest = hashlib.sha256(data).hexdigest()[:24]
            if digest not in offsets:
                offsets[digest] = out.tell()
                out.write(data)
            yield as_text(name), offsets[digest], len(data), digest
