"""Splitting delimited text into rows.

The csv module lets one stray quotation mark swallow the following rows, which would hand their captions to
another image. Here a cell counts as quoted only if it also closes properly.
"""

import re
from collections.abc import Iterator

from mirrorlab.corpus.formats.cells import names_image

_ID_AND_TAB = re.compile(r"\n[^\s\d]*\d\S*\t")


def split_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. Cells keep their surrounding spaces."""
    mark = re.escape(separator)
    space = " *+" if separator != " " else ""
    quoted = [
        (re.compile(rf'{space}"((?:[^"]++|"")*+)"{space}(?={mark}|\n|\Z)'), '""', '"'),
        (re.compile(rf'{space}"((?:[^"\\\n]++|\\.)*+)"{space}(?={mark}|\n|\Z)'), '\\"', '"'),
    ]
    if re.match(rf"'[^'\n]*'{mark}", text):
        quoted = [(re.compile(rf"{space}'((?:[^']++|'')*+)'{space}(?={mark}|\n|\Z)"), "''", "'")]
    plain = re.compile(rf"[^{mark}\n]*")
    start = 0
    number = 1
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        if quoted[0][2] in (line := text[start:end]):
            cells, end = _quoted_row(text, start, separator, quoted, plain)
        else:
            cells = line.split(separator)
        yield number, cells
        start, number = end + 1, number + 1 + text.count("\n", start, end)


def _quoted_row(
    text: str, at: int, separator: str, quoted: list[tuple[re.Pattern[str], str, str]], plain: re.Pattern[str]
) -> tuple[list[str], int]:
    cells = []
    while True:
        for pattern, escaped, quote in quoted:
            if (match := pattern.match(text, at)) and not _holds_rows(match[1], separator):
                cells.append(match[1].replace(escaped, quote))
                break
        else:
            match = plain.match(text, at)
            assert match is not None  # the pattern accepts an empty cell
            cells.append(match[0])
        at = match.end()
        if not text.startswith(separator, at):
            return cells, at
        at += 1


def _holds_rows(cell: str, separator: str) -> bool:
    """Whether a seemingly quoted cell is really two stray marks with other images' rows between them."""
    if separator == "\t" and _ID_AND_TAB.search(cell):
        return True
    return "\n" in cell and any(
        separator in line and any(map(names_image, line.split(separator))) for line in cell.split("\n")[1:]
    )
