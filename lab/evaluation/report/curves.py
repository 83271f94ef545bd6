"""A stage's log as line charts, which `parts.html` draws as SVG. That is cheap enough to repeat while it trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH = 240
HEIGHT = 120
MOST_POINTS = 200
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: list[tuple[float, float]]  # within WIDTH and HEIGHT, from the top left
    last: float


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Sequence[Line]
    low: float
    high: float
    steps: int


def charts(rows: Sequence[Mapping[str, float]]) -> list[Chart]:
    """One for each validation figure, and then one for each phase's losses."""
    groups: dict[str, list[str]] = {}
    names = dict.fromkeys(name for row in rows for name in row if "/" in name)
    for name in sorted(names, key=lambda name: not name.startswith("validation/")):
        group = name.split("/")[0]
        groups.setdefault(name.replace("/", ": ") if group == "validation" else f"{group} losses", []).append(name)
    return [_chart(title, names, rows) for title, names in groups.items()]


def _chart(title: str, names: Sequence[str], rows: Sequence[Mapping[str, float]]) -> Chart:
    series = {name: [(row["step"], row[name]) for row in rows if name in row] for name in names}
    values = [value for points in series.values() for _, value in points]
    low, high = min(values), max(values)
    steps = int(rows[-1]["step"])

    def placed(step: float, value: float) -> tuple[float, float]:
        share = (high - value) / (high - low) if high > low else 0.5
        return round(WIDTH * step / max(steps, 1), 1), round(HEIGHT * share, 1)

    lines = []
    for number, (name, points) in enumerate(series.items()):
        thinned = points[:: -(len(points) // MOST_POINTS + 1)]
        colour = COLOURS[number % len(COLOURS)]
        lines.append(Line(name.split("/")[1], colour, [placed(*point) for point in thinned], points[-1][1]))
    return Chart(title, lines, low, high, steps)
