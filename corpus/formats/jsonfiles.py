"""Telling JSON files apart, and reading JSON Lines and plainer JSON."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError
from mirrorlab.common.text import parse_json
from mirrorlab.corpus.formats import labelstudio, published
from mirrorlab.corpus.formats.cells import names_image
from mirrorlab.corpus.formats.chats import images_in, turns_in
from mirrorlab.corpus.formats.columns import SAMPLE_ROWS, find_columns, header_score
from mirrorlab.corpus.formats.entries import Annotations, NotCaptions
from mirrorlab.corpus.formats.names import CHAT_NAMES
from mirrorlab.corpus.formats.rows import COLUMN_OPTIONS, add_rows
from mirrorlab.corpus.io.folders import split_named
from mirrorlab.corpus.options import ReadOptions

_UNUSED = ("segmentation", "sentids", "flickr_url", "date_captured", "tokenized_caption")
_NEXT_OBJECT = re.compile(r"\}[ \t]*\n\s*\{")


def read_json_text(path: Path, text: str, options: ReadOptions) -> Annotations:
    named_lines = path.suffix.lower() in (".jsonl", ".ndjson")
    try:
        value = parse_json(text, str(path), None if options.caption_column else _slim)
    except InputError:
        if not (named_lines or _NEXT_OBJECT.search(text, 0, 2**20)) or not text.strip():
            raise
        return _read_lines(path, text, options)
    if not options.caption_column and (found := published.read_annotated(path, value, options)):
        return found
    parts = value if isinstance(value, dict) else {}
    if _is_records(images := parts.get("images", [])):
        if any("sentences" in image for image in images[:SAMPLE_ROWS] if isinstance(image, dict)):
            return published.read_karpathy(path, images, options)
        if isinstance(value.get("annotations"), list) or "licenses" in value:
            return published.read_coco(path, images, value.get("annotations") or [], options)
    if _is_records(notes := parts.get("data", [])) and published.is_textcaps(notes, options):
        return published.read_textcaps(path, notes, value.get("dataset_type"), options)
    rows = [(f"item {number}", row) for number, row in enumerate(_records(value, options), 1)]
    return _read_records(Annotations("jsonl" if named_lines else "json", path), rows, options)


def _slim(item: dict[str, Any]) -> dict[str, Any]:
    """Drop bulky fields as they are read."""
    if "raw" in item and "tokens" in item:
        return {"raw": item["raw"]} if "sentid" in item else item
    for name in _UNUSED:
        item.pop(name, None)
    return item


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value[:SAMPLE_ROWS])


def _records(value: Any, options: ReadOptions) -> list[Any]:
    """The rows of a list, of a list inside an object, of columns side by side, or of a map from images."""
    if isinstance(value, list):
        return [{"id": row[0], "caption": row[1]} if isinstance(row, list) and len(row) == 2 else row for row in value]
    if not isinstance(value, dict):
        return []
    if labelstudio.is_task(value) or any(turns_in(value.get(name)) for name in CHAT_NAMES):
        return [value]
    if header_score(list(value), options) == 2:
        columns = [list(cells.values()) if isinstance(cells, dict) else cells for cells in value.values()]
        if all(isinstance(cells, list) and len(cells) == len(columns[0]) for cells in columns):
            return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
        return [value]
    tables = {name: rows for name, rows in value.items() if _is_records(rows) and _names_images(rows, options)}
    by_split = {name: rows for name, rows in value.items() if _is_records(rows) and split_named(name)}
    tables = tables or by_split
    if tables and all(name.lower().startswith(("train", "val", "test", "dev")) for name in tables):
        return [{"split": name, **row} for name, rows in tables.items() for row in rows if isinstance(row, dict)]
    if len(tables) == 1:
        return next(iter(tables.values()))
    keyed_by_image = any(re.search(r"[\d.]", key) for key in value)
    if not keyed_by_image and not all(isinstance(row, str | list) for row in value.values()):
        return []
    return [{"id": key, **(row if isinstance(row, dict) else {"": row})} for key, row in value.items()]


def _names_images(rows: list[Any], options: ReadOptions) -> bool:
    first = next(row for row in rows if isinstance(row, dict))
    return header_score(list(first), options) == 2 or not any(header_score([name], options) for name in first)


def _read_records(found: Annotations, rows: list[tuple[str, Any]], options: ReadOptions) -> Annotations:
    records = [(place, row) for place, row in rows if isinstance(row, dict)]
    if not records:
        raise NotCaptions(f"{found.path} holds no images with captions.")
    found.problems += [f"{found.path}, {place}: not a JSON object." for place, row in rows if not isinstance(row, dict)]
    fullest = []  # a long run of tasks may be unannotated, or of chats be without an image
    if mapped := all(row.keys() == {"id", ""} for _, row in records):
        records = [(place, {"id": row["id"], "caption": row[""]}) for place, row in records]
    elif labelstudio.is_task(records[0][1]):
        found.format = "label-studio"
        records = [(place, labelstudio.row_of(row) if labelstudio.is_task(row) else row) for place, row in records]
        fullest = [max((row for _, row in records), key=len)]
    elif any(name in records[0][1] for name in CHAT_NAMES):
        records = [(place, _with_images_of_chat(row)) for place, row in records]
        fullest = [max((row for _, row in records), key=len)]
    sample = [row for _, row in records[:SAMPLE_ROWS]] + (fullest if len(records) > SAMPLE_ROWS else [])
    add_rows(found, find_columns(found.path, sample, options), records, options)
    if mapped:
        found.guessed = True
        found.taken = "each key names an image, and its value holds the captions"
        found.used.difference_update(COLUMN_OPTIONS)
    return found


def _with_images_of_chat(row: dict[str, Any]) -> dict[str, Any]:
    if any(map(names_image, row.values())):
        return row
    images = [image for name in CHAT_NAMES for image in images_in(turns_in(row.get(name)))]
    return {"images": images, **row} if images else row


def _read_lines(path: Path, text: str, options: ReadOptions) -> Annotations:
    found = Annotations("jsonl", path)
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(("#", "//")):
            try:
                rows.append((f"line {number}", parse_json(line.rstrip().rstrip(","), f"{path}, line {number},")))
            except InputError as error:
                found.problems.append(str(error).replace(" at line 1,", " at"))
    if len(found.problems) > len(rows):  # objects that each take several lines
        rows = list(_concatenated(path, text, found.problems[0]))
        found.problems = []
    return _read_records(found, rows, options)


def _concatenated(path: Path, text: str, problem: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(strict=False)
    gap = re.compile(r"\S")
    at = number = 0
    while match := gap.search(text, at):
        try:
            at = decoder.raw_decode(text, match.start())[1]
        except (ValueError, RecursionError):
            raise InputError(problem) from None
        number += 1
        yield f"item {number}", parse_json(text[match.start() : at], str(path))
