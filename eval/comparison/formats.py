"""A comparison as an HTML page and as Markdown, CSV and LaTeX tables."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.common.outputs import Outputs
from mirrorlab.common.pages import render_page
from mirrorlab.eval.comparison import escaping, protocols
from mirrorlab.eval.comparison.latex import as_latex
from mirrorlab.eval.comparison.table import LEGEND, Column, Comparison, Row, scores_of
from mirrorlab.eval.metric import describe


def _arrow(column: Column) -> str:
    return f" {column.metric.direction.arrow}".rstrip()


def _markdown_cell(column: Column, row: Row) -> str:
    if (cell := row.cells.get(column.name)) is None:
        return "–"
    value, interval = column.figures(cell)
    return f"{f'**{value}**' if cell.best else value}{'†' if cell.flagged else ''} {interval}".strip()


def as_markdown(comparison: Comparison) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = []
    for table in comparison.tables:
        lines += [f"## {table.title}", ""]
        lines.append(line(["System", *(escaping.markdown(column.title) + _arrow(column) for column in table.columns)]))
        lines.append(line(["---", *["---:"] * len(table.columns)]))
        for row in table.rows:
            lines.append(line([escaping.markdown(row.name), *(_markdown_cell(c, row) for c in table.columns)]))
        lines += ["", *(f"- {escaping.markdown(note)}" for note in table.notes), ""] if table.notes else [""]
    return "\n".join([*lines, LEGEND, ""])


def _csv_remarks(comparison: Comparison, row: Row) -> str:
    if row.kind != "measured":
        return f"Quoted from {row.quoted.source}, for {row.quoted.data}." if row.quoted else ""
    own = [(column, row.cells[column.name]) for column in comparison.columns if column.name in row.cells]
    remarks = [f"{column.name} is not ranked, because {column.obstacle}." for column, _ in own if column.obstacle]
    remarks += [f"The judge of {column.name} took part in training." for column, cell in own if cell.flagged]
    return " ".join(remarks)


def as_csv(comparison: Comparison) -> str:
    """One line a system, with unrounded numbers."""
    text = io.StringIO()
    writer = csv.writer(text)
    heads = [column.name + end for column in comparison.columns for end in ("", "_low", "_high")]
    writer.writerow(["system", "kind", *map(escaping.spreadsheet, heads), "notes"])
    for row in comparison.rows:
        numbers: list[float | None] = []
        for cell in (row.cells.get(column.name) for column in comparison.columns):
            numbers += [cell.value, *(cell.interval or [None, None])] if cell else [None] * 3
        remarks = escaping.spreadsheet(_csv_remarks(comparison, row))
        writer.writerow([escaping.spreadsheet(row.name), row.kind, *numbers, remarks])
    return text.getvalue()


def as_html(comparison: Comparison) -> str:
    """One file that loads nothing from elsewhere."""
    measured = {
        column.name: protocols.groups(scores_of(comparison.systems, column.name)) for column in comparison.columns
    }
    return render_page(
        Path(__file__).with_name("page.html"),
        tables=[*comparison.tables, *comparison.further_tables],
        protocols=measured,
        legend=LEGEND,
        arrow=_arrow,
        spelled=protocols.spelled,
        describe=describe,
    )


def write_comparison(
    comparison: Comparison, folder: str | Path, *, overwrite: bool = False, inputs: Iterable[Path] = ()
) -> list[Path]:
    """Write comparison.html, .md, .csv and .tex. A run's own report has another name, so `folder` may be a run."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; the tables need a folder.")
    texts = {"html": as_html, "md": as_markdown, "csv": as_csv, "tex": as_latex}
    pages = {}
    for suffix, render in texts.items():
        text = render(comparison)
        marked = suffix == "csv" and not text.isascii()  # Excel needs the byte-order mark to read UTF-8
        pages[folder / f"comparison.{suffix}"] = text.encode("utf-8-sig" if marked else "utf-8", errors="replace")
    Outputs(inputs=inputs, overwrite=overwrite).write_all(pages)
    return list(pages)
