"""The formats of `mirrorlab caption --out`. Each row is read with its very text, so that edits by hand stay."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import append_line, write_bytes
from mirrorlab.corpus.formats.locate import key_of_image

Row = dict[str, Any]
BOM = "\ufeff"
TITLE_LINES = 20  # that may stand above a table's header


class Line(NamedTuple):
    text: str  # with its line end, if it has one
    row: Row | None = None  # None for a header, or a line that names no image


def left_alone(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is left alone: {reason}. Name another file with --out, or start anew with --overwrite.")


def _split(data: bytes) -> list[str]:
    """A file name need not be UTF-8, so other bytes pass through."""
    return [line.decode("utf-8", "surrogateescape") for line in data.splitlines(keepends=True)]


def is_utf8(text: str) -> bool:
    return not re.search("[\udc80-\udcff]", text)


class JsonLines:
    """One object a line. The other formats are told by how they differ."""

    errors = "backslashreplace"

    def __init__(self, path: Path, columns: Sequence[str], optional: Sequence[str]) -> None:
        """A file must have the `columns`. A new one has the `optional` ones too."""
        self.path = path
        self.columns = columns
        self.growing = path  # where new rows go

    def stored(self) -> list[str]:
        """The lines of the growing file."""
        data = self.growing.read_bytes() if self.growing.is_file() else b""
        if b"\0" in data[:4]:
            raise left_alone(self.growing, "it is not UTF-8, as it must be saved to be continued")
        return _split(data)

    def parse(self, texts: Sequence[str]) -> list[Line]:
        return [self._parsed(text, number) for number, text in enumerate(texts, 1)]

    def _parsed(self, text: str, number: int) -> Line:
        if not text.lstrip(BOM).strip():
            return Line(text)
        if not is_utf8(text):
            raise left_alone(self.growing, f"line {number} is not UTF-8, as it must be saved to be continued")
        try:
            row = json.loads(text.lstrip(BOM))
        except (ValueError, RecursionError):
            raise left_alone(self.growing, f"line {number} is not valid JSON") from None
        return Line(text, self._checked(row, f"line {number}"))

    def _checked(self, row: object, where: str) -> Row:
        name = "file" if "file" in self.columns else "image_id"
        if not isinstance(row, dict) or not isinstance(row.get(name), str | int) or "caption" not in row:
            raise left_alone(self.path, f'{where} lacks the "{name}" and the "caption" that this command writes')
        return row

    def is_unfinished(self, texts: Sequence[str]) -> bool:
        """Whether the last line ends before its row does."""
        return texts[-1].startswith("{") and not texts[-1].rstrip().endswith("}")

    def line(self, row: Row) -> str:
        return json.dumps(row, ensure_ascii=False) + "\n"

    def append(self, text: str) -> None:
        append_line(self.growing, text.encode(errors=self.errors))

    def save(self, lines: Sequence[Line]) -> None:
        data = "".join(line.text for line in lines).encode(errors=self.errors)
        write_bytes(self.path.resolve(), data)

    def close(self) -> None:
        """After the last row."""


class Table(JsonLines):
    """CSV. New rows follow the separator and the columns that a spreadsheet may have given it since."""

    errors = "surrogateescape"

    def __init__(self, path: Path, columns: Sequence[str], optional: Sequence[str]) -> None:
        super().__init__(path, columns, optional)
        self.header = [*columns, *optional]
        self.separator = ","
        self.ending = "\r\n"

    def _find_header(self, texts: Sequence[str]) -> int:
        for number, text in enumerate(texts[:TITLE_LINES], 1):
            for separator in ",;\t":
                names = [name.strip(f'{BOM}" \t\r\n').lower() for name in text.split(separator)]
                if set(names) >= set(self.columns):
                    self.header = names
                    self.separator = separator
                    self.ending = text[len(text.rstrip("\r\n")) :] or self.ending
                    return number
        raise left_alone(self.path, f"it lacks the header {','.join(self.columns)} that this command writes")

    def parse(self, texts: Sequence[str]) -> list[Line]:
        if not texts:
            return []
        above = self._find_header(texts)
        lines = [Line("".join(texts[:above]))]
        start = above
        reader = csv.reader(texts[above:], delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                row = dict(zip(self.header, cells, strict=False))
                end = above + reader.line_num
                lines.append(Line("".join(texts[start:end]), row if row.get("file", "").strip() else None))
                start = end
        except csv.Error:
            raise left_alone(self.path, f"the quotation marks in line {start + 1} do not pair up") from None
        return lines

    def is_unfinished(self, texts: Sequence[str]) -> bool:
        self._find_header(texts)
        return texts[-1].count('"') % 2 == 1 or texts[-1].count(self.separator) < len(self.header) - 1

    def line(self, row: Row) -> str:
        cells = [row.get(name) for name in self.header]
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator).writerow(cells)
        return text.getvalue().removesuffix("\r\n") + self.ending

    def append(self, text: str) -> None:
        append_line(self.path, text.encode(errors=self.errors), self.ending.encode())

    def save(self, lines: Sequence[Line]) -> None:
        super().save(lines or [Line(self.line({name: name for name in self.header}))])


class CocoResults(JsonLines):
    """One JSON list. New rows go to a hidden journal until it is closed."""

    def __init__(self, path: Path, columns: Sequence[str], optional: Sequence[str]) -> None:
        super().__init__(path, columns, optional)
        self.growing = path.with_name(f".{path.name}.journal")
        self.numbers_itself = "image_id" not in columns

    def parse(self, texts: Sequence[str]) -> list[Line]:
        """A row of the list, which may have been edited, outranks the journal's."""
        try:
            listed = json.loads(self.path.read_bytes() or "[]") if self.path.is_file() else []
        except json.JSONDecodeError as error:
            raise left_alone(self.path, f"line {error.lineno} is not valid JSON") from None
        except (ValueError, RecursionError):
            raise left_alone(self.path, "it is not JSON in UTF-8") from None
        if not isinstance(listed, list):
            raise left_alone(self.path, "it is not the list of results that this command writes")
        rows = [self._checked(row, f"item {number}") for number, row in enumerate(listed, 1)]
        named = {row[self.columns[0]] for row in rows}
        journal = [line.row for line in super().parse(texts) if line.row]
        rows += [row for row in journal if row[self.columns[0]] not in named]
        rows = list(map(_unnumbered, rows)) if self.numbers_itself else rows
        return [Line(self.line(row), row) for row in rows]

    def save(self, lines: Sequence[Line]) -> None:
        rows = [line.row for line in lines if line.row]
        text = json.dumps(_numbered(rows) if self.numbers_itself else rows, indent=1, ensure_ascii=False)
        super().save([Line(text + "\n")])
        self.growing.unlink(missing_ok=True)

    def close(self) -> None:
        if self.growing.exists():
            self.save(self.parse([text for text in self.stored() if text.endswith("\n")]))


def _numbered(rows: Sequence[Row]) -> list[Row]:
    """The ids are the files' numbers if each has its own, and else their paths. An id that a user gave stays."""
    keys = {file: key_of_image(file) for file in (str(row["file"]) for row in rows)}
    numbers = all(map(str.isdecimal, keys.values())) and len(set(keys.values())) == len(keys)
    return [{"image_id": int(keys[str(row["file"])]) if numbers else row["file"]} | row for row in rows]


def _unnumbered(row: Row) -> Row:
    key = key_of_image(str(row["file"]))
    if row.get("image_id") in (row["file"], int(key) if key.isdecimal() else None):
        return {name: value for name, value in row.items() if name != "image_id"}
    return row


FORMATS = {".csv": Table, ".jsonl": JsonLines, ".json": CocoResults}
