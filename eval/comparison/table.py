"""The comparison that every format shows: rows, columns, the best score where there is one, and the notes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from mirrorlab.corpus.errors import InputError
from mirrorlab.eval.comparison import protocols
from mirrorlab.eval.comparison.published import Quoted, published
from mirrorlab.eval.metric import Metric, Subject, describe
from mirrorlab.eval.score import Score

Systems = Mapping[str, Mapping[str, Score]]
_COLUMNS_PER_TABLE = 9
_REAL = {Subject.CAPTIONS: "People's captions", Subject.IMAGES: "Real images", Subject.OTHER: "Real data"}


@dataclass(frozen=True)
class Cell:
    value: float
    interval: tuple[float, float] | None = None
    best: bool = False
    flagged: bool = False  # its judge took part in training


@dataclass(frozen=True)
class Row:
    name: str
    kind: Literal["measured", "real", "quoted"]
    cells: Mapping[str, Cell]
    quoted: Quoted | None = None


@dataclass(frozen=True)
class Column:
    name: str
    metric: Metric
    obstacle: str | None  # why it is not ranked


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str]


@dataclass(frozen=True)
class Comparison:
    columns: Sequence[Column]
    rows: Sequence[Row]
    systems: Systems

    def tables(self) -> list[Table]:
        """The columns by subject, a page's width at a time, each with the rows and notes that concern it."""
        tables = []
        for subject in _REAL:
            columns = [column for column in self.columns if column.metric.group.subject == subject]
            for start in range(0, len(columns), _COLUMNS_PER_TABLE):
                shown = columns[start : start + _COLUMNS_PER_TABLE]
                rows = [row for row in self.rows if any(column.name in row.cells for column in shown)]
                title = f"{subject.value}, continued" if start else subject.value
                tables.append(Table(title, shown, rows, _notes(shown, rows, self.systems)))
        return tables


def scores_of(systems: Systems, metric: str) -> dict[str, Score]:
    return {system: scores[metric] for system, scores in systems.items() if metric in scores}


def _gathered(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each remark, the names that it concerns."""
    names: dict[str, dict[str, None]] = {}
    for remark, name in pairs:
        names.setdefault(remark, {})[name] = None
    return {remark: ", ".join(concerned) for remark, concerned in names.items()}


def _is_close(cells: Sequence[Cell]) -> bool:
    """Whether the best score's interval overlaps another's."""
    best = [cell.interval for cell in cells if cell.best and cell.interval]
    others = [cell.interval for cell in cells if not cell.best and cell.interval]
    return any(a[0] <= b[1] and b[0] <= a[1] for a in best for b in others)


def _remarks(score: Score) -> list[str]:
    notes = score.protocol.get("notes") or []
    return [protocols.spelled(note) for note in (notes if isinstance(notes, list | tuple) else [notes])]


def _notes(columns: Sequence[Column], rows: Sequence[Row], systems: Systems) -> list[str]:
    unranked = _gathered((column.obstacle, column.name) for column in columns if column.obstacle)
    notes = [f"Not ranked: {names}, because {why}." for why, names in unranked.items()]
    cells = {column.name: [row.cells[column.name] for row in rows if column.name in row.cells] for column in columns}
    if close := [name for name, column in cells.items() if _is_close(column)]:
        notes.append(f"The best score's interval overlaps another's in {', '.join(close)}.")
    if any(cell.flagged for column in cells.values() for cell in column):
        notes.append("† The judge took part in training, which flatters the score.")
    for system, scores in systems.items():
        remarks = _gathered((remark, name) for name in cells if name in scores for remark in _remarks(scores[name]))
        notes += [f"{system} ({names}): {remark}" for remark, names in remarks.items()]
    return notes + _credits([row.quoted for row in rows if row.quoted])


def _credits(quoted: Sequence[Quoted]) -> list[str]:
    notes = ["Quoted rows were not measured here and are not ranked: each follows its own paper's protocol."]
    for data in dict.fromkeys(row.data for row in quoted):
        sources = _gathered((row.source, row.system.partition(", ")[0]) for row in quoted if row.data == data)
        notes.append(f"Quoted for {data}. " + " ".join(f"{names}: {source}." for source, names in sources.items()))
        notes += dict.fromkeys(row.caveat for row in quoted if row.data == data and row.caveat)
    return notes if quoted else []


def _cell(system: str, column: Column, systems: Systems) -> Cell:
    rivals = scores_of(systems, column.name)
    score = systems[system][column.name]
    merits = {column.metric.direction * rival.value for rival in rivals.values()}
    best = not column.obstacle and len(merits) > 1 and column.metric.direction * score.value == max(merits)
    return Cell(score.value, score.interval, best, bool(score.protocol.get("judge_in_training")))


def _real_rows(systems: Systems, columns: Sequence[Column]) -> list[Row]:
    """One row for each subject; a value that does not hold for every system goes in a row that names its own."""
    cells: dict[str, dict[str, Cell]] = {}
    for column in columns:
        label = _REAL[column.metric.group.subject]
        scores = scores_of(systems, column.name)
        reals = {system: score.real for system, score in scores.items() if score.real is not None}
        common = not column.obstacle and len(set(reals.values())) == 1
        for system, real in reals.items():
            cells.setdefault(label if common else f"{label}, scored as {system}", {})[column.name] = Cell(real)
    return [Row(name, "real", own) for name, own in cells.items()]


def _quoted_row(quoted: Quoted) -> Row:
    cells = {name: Cell(value) for name, value in quoted.values.items()}
    return Row(f"{quoted.system} (quoted)", "quoted", cells, quoted)


def _subjects(names: Iterable[str]) -> set[Subject]:
    return {describe(name).group.subject for name in names}


def compare(systems: Systems, quote: Sequence[str] = ()) -> Comparison:
    """`systems` gives each system's scores; `quote` names the data sets whose published rows are wanted."""
    names = dict.fromkeys(name for scores in systems.values() for name in scores)
    if not names:
        raise InputError("There are no scores to compare.")
    subjects = _subjects(names)
    quoted: list[Quoted] = []
    for data in dict.fromkeys(quote):
        rows = published(data)
        quoted += [row for row in rows if subjects & _subjects(row.values)] or rows
    names |= dict.fromkeys(name for row in quoted for name in row.values)
    columns = [Column(name, describe(name), protocols.obstacle(name, scores_of(systems, name))) for name in names]
    measured = [
        Row(system, "measured", {one.name: _cell(system, one, systems) for one in columns if one.name in scores})
        for system, scores in systems.items()
    ]
    return Comparison(columns, [*measured, *_real_rows(systems, columns), *map(_quoted_row, quoted)], systems)
