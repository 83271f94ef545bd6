"""CSV, TSV and their relatives, with or without a header, and Flickr's token files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from mirrorlab.corpus.formats.caption_columns import CaptionColumns
from mirrorlab.corpus.formats.cells import Row, names_image
from mirrorlab.corpus.formats.columns import SAMPLE_ROWS, Columns, find_columns, header_score
from mirrorlab.corpus.formats.delimited import split_rows
from mirrorlab.corpus.formats.entries import Annotations, NotCaptions, as_text
from mirrorlab.corpus.formats.rows import COLUMN_OPTIONS, add_rows
from mirrorlab.corpus.io.images import IMAGE_SUFFIXES
from mirrorlab.corpus.options import ReadOptions

Rows = Iterable[tuple[int, Sequence[object]]]

_SEPARATORS = "\t,;|，"
_NUMBERED = re.compile(r'\s*"?([^\t,;|#"]{1,300}?(?:#\w+)?#\d+)"?(?:\s*[,;|]|\s|$)(.*)')
_NAMED = re.compile(rf"\s*([^\t,;|]{{1,300}}?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})):? +([^\s,;|].*)", re.I)
_NAMED_WITH_NUMBERS = re.compile(r".*\.[a-zA-Z]+ [\d .-]+$")  # classes or boxes
_THREE_CELLS = re.compile(r"\s*\S[^\t]*\t\s*\S[^\t]*\t\s*\S")
_LOST_SEPARATOR = re.compile(r"\s*(\d+)\s{2,}(\S.*)")


def read_table(path: Path, text: str, options: ReadOptions) -> Annotations:
    """Find the separator and the header among the first rows."""
    head = text[: 2**18]
    tops = {mark: _filled(islice(split_rows(head, mark), 4 * SAMPLE_ROWS)) for mark in _SEPARATORS if mark in head}
    lines = [line for line in head.split("\n") if line.strip(" \t,;|")][:SAMPLE_ROWS]
    headed = any(_header(top, options)[0] == 2 and len(top[0][1]) > 2 for top in tops.values())
    if _most(lines, _NUMBERED) and not (headed or _most(lines, _THREE_CELLS)):
        return _read_lines(Annotations("flickr-tokens", path), text, _NUMBERED, options)
    mark = max(tops, key=lambda mark: _fitness(tops[mark], options), default=None)
    if mark is None or _fitness(tops[mark], options)[:2] <= (0, 0):
        if _most(lines, _NAMED) and not _most(lines, _NAMED_WITH_NUMBERS):
            return _read_lines(Annotations("table", path, guessed=True), text, _NAMED, options)
        if mark is None:
            raise NotCaptions(f"{path} holds no table of images and captions.")
    return read_grid(Annotations("table", path), split_rows(text, mark), options, mark)


def _filled(rows: Rows) -> list[tuple[int, Sequence[object]]]:
    return [(number, cells) for number, cells in rows if any(map(as_text, cells))]


def _most(lines: Sequence[str], pattern: re.Pattern[str]) -> bool:
    data = [line for line in lines if not line.startswith("#")]
    first = next((row for row, line in enumerate(data[:6]) if pattern.match(line)), 0)  # after any title
    return 2 * sum(bool(pattern.match(line)) for line in data[first:]) > len(data) - first


def _fitness(top: Sequence[tuple[int, Sequence[object]]], options: ReadOptions) -> tuple[int, int, int]:
    rows = [cells for _, cells in top if len(cells) > 1]
    named = sum(any(_is_lone_name(cell) for cell in cells) for cells in rows)
    return _header(top, options)[0], named, len(rows)


def _is_lone_name(cell: object) -> bool:
    return names_image(cell) and not re.search(r"[\t;|]", str(cell).strip())


def _header(top: Sequence[tuple[int, Sequence[object]]], options: ReadOptions) -> tuple[int, int]:
    """The score and the position of the likeliest header; title rows may stand above it."""
    best = (0, 0)
    for position, (_, cells) in enumerate(top):
        if len(cells) > 1 and any(map(names_image, cells)) and (best[0] == 2 or position > 20):
            break
        if len(cells) > 1 and not any(map(names_image, cells)) and (score := header_score(cells, options)) > best[0]:
            best = (score, position)
    return best


def _read_lines(found: Annotations, text: str, pattern: re.Pattern[str], options: ReadOptions) -> Annotations:
    def rows() -> Iterator[tuple[str, Row]]:
        started = False
        for number, line in enumerate(text.split("\n"), 1):
            if match := pattern.match(line):
                started = True
                yield f"line {number}", {"picture": match[1], "caption": _unquoted(match[2].strip().rstrip("\t;|"))}
            elif started and line.strip(" \t,;|") and not line.startswith("#"):
                found.problems.append(f"{found.path}, line {number}: not an image and a caption: {line!r:.60}.")

    add_rows(found, Columns("picture", CaptionColumns(["caption"], found.guessed)), rows(), options)
    found.taken = "on each line an image's name, then its caption"
    found.used.difference_update(COLUMN_OPTIONS)
    return found


def _unquoted(caption: str) -> str:
    """Undo a spreadsheet's quoting. Flickr's own quotation marks have spaces inside them, and stay."""
    if re.fullmatch(r'"(?:[^"]++|"")*+"', caption) and (caption[1] != " " or '""' in caption):
        return caption[1:-1].replace('""', '"')
    return caption


def read_grid(found: Annotations, rows: Rows, options: ReadOptions, separator: str | None = None) -> Annotations:
    """Rows of cells, from text (give its `separator`) or from a workbook."""
    filled = ((number, cells) for number, cells in rows if any(map(as_text, cells)))
    top = list(islice(filled, 2 * SAMPLE_ROWS))
    names, start = _names(top, options)
    if not top[start:]:
        raise NotCaptions(f"{found.path} has no rows of images and captions.")
    sample = [dict(zip(names, [*cells, *[None] * len(names)], strict=False)) for _, cells in top[start:]]
    columns = find_columns(found.path, sample, options)
    header = top[start - 1][1] if start else None

    def records() -> Iterator[tuple[str, Row]]:
        for number, cells in chain(top[start:], filled):
            if cells == header or (str(cells[0]).startswith("#") and not any(map(names_image, cells))):
                continue
            fitted = _fit(list(cells), names, columns, separator) if len(cells) != len(names) and separator else cells
            if fitted is None:
                found.problems.append(f"{found.path}, line {number}: {len(cells)} cells under {len(names)} columns.")
            else:
                yield f"line {number}", dict(zip(names, fitted, strict=False))

    return add_rows(found, columns, records(), options)


def _names(top: Sequence[tuple[int, Sequence[object]]], options: ReadOptions) -> tuple[list[str], int]:
    """Column names and the position of the first data row. Without a header, columns are called 1, 2 and so on."""
    score, position = _header(top, options)
    data = next((row for row, (_, cells) in enumerate(top) if len(cells) > 1 and any(map(names_image, cells))), None)
    if score < 2 and data is not None and (not score or position > data):
        if data == 0 or _width(top[data - 1][1]) < 2:
            return _numbers(top[data:]), data
        position = data - 1
    elif not score and top and re.search(r"\d", as_text(top[0][1][0])):
        return ["id", *_numbers(top)[1:]], 0
    names: list[str] = []
    cells = top[position][1] if top else []
    for column, cell in enumerate(cells[: _width(cells)], 1):
        name = as_text(cell) or f"column {column}"
        names.append(f"{name} {column}" if name in names else name)
    return names, position + 1


def _width(cells: Sequence[object]) -> int:
    return max((column for column, cell in enumerate(cells, 1) if as_text(cell)), default=0)


def _numbers(rows: Sequence[tuple[int, Sequence[object]]]) -> list[str]:
    widths = [width for _, cells in rows if (width := _width(cells)) > 1]
    return [str(column + 1) for column in range(min(widths, default=2))]


def _fit(cells: list[object], names: list[str], columns: Columns, separator: str) -> list[object] | None:
    """Mend a row of the wrong length, or None."""
    cells = cells[: max(len(names), _width(cells))]
    extra = len(cells) - len(names)
    at = names.index(columns.captions.names[0])
    if extra > 0:  # separators in a caption that nobody quoted
        if len(columns.captions.names) > 1:
            return None
        return [*cells[:at], separator.join(map(str, cells[at : at + extra + 1])), *cells[at + extra + 1 :]]
    if extra == -1 and at == len(cells) > 1 and (match := _LOST_SEPARATOR.fullmatch(str(cells[-1]))):
        return [*cells[:-1], *match.groups()]  # as in one line of Flickr30k's results.csv
    return cells
