"""The page's charts, as SVG images that hold their own data. Users' text stays in the page around them."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mirrorlab.inference.figures import inline
from mirrorlab.train.experiments.summary import Entry

COLOURS = ("#3b4252", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c564b")
DASHES = ((), (6, 3), (2, 2))
# Inches.
WIDTH = 3.6
ROW = 0.2
TICKS = 0.24


def style_of(number: int) -> tuple[str, tuple[int, ...]]:
    """Colour and dashes of the n-th variant."""
    return COLOURS[number % len(COLOURS)], DASHES[number // len(COLOURS) % len(DASHES)]


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return inline(buffer.getvalue(), "svg+xml")


def curve_chart(curves: Sequence[Sequence[Entry]], along: str) -> str:
    """Each variant's mean, in a band from its lowest seed to its highest. A variant may have no curve."""
    figure = Figure(figsize=(WIDTH, 2.3), layout="constrained")
    axes = figure.add_subplot(xlabel=along)
    for number, curve in enumerate(curves):
        colour, dashes = style_of(number)
        places = [point[along] for point in curve]
        seeds = [point["seeds"].values() for point in curve]
        axes.fill_between(places, [*map(min, seeds)], [*map(max, seeds)], color=colour, alpha=0.14, linewidth=0)
        axes.plot(places, [point["value"] for point in curve], color=colour, dashes=dashes, marker=".")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.locator_params("y", nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    return _svg(figure)


def difference_charts(differences: Mapping[int, Entry]) -> list[str]:
    """A row for each variant, by its number. All share one axis, which the last row shows."""
    values = [0.0]
    for entry in differences.values():
        values += [*entry["seeds"].values(), *entry.get("interval", ())]
    margin = 0.05 * (max(values) - min(values))
    limits = min(values) - margin, max(values) + margin
    last = list(differences)[-1]
    return [_difference_row(entry, number, limits, number == last) for number, entry in differences.items()]


def _difference_row(entry: Entry, number: int, limits: tuple[float, float], labelled: bool) -> str:
    colour, _ = style_of(number)
    height = ROW + TICKS if labelled else ROW
    figure = Figure(figsize=(WIDTH, height))
    axes = figure.add_axes((0.05, 1 - ROW / height, 0.9, ROW / height), xlim=limits, ylim=(-1, 1), yticks=[])
    axes.axvline(0, color="#8a909b", linewidth=0.8)
    if "interval" in entry:
        axes.plot(entry["interval"], (0, 0), color=colour)
    seeds = list(entry["seeds"].values())
    axes.plot(seeds, [0] * len(seeds), "o", color=colour, markerfacecolor="white", markersize=5)
    axes.plot(entry["value"], 0, "o", color=colour, markersize=7)
    axes.locator_params("x", nbins=4)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_visible(labelled)
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.spines["bottom"].set_visible(labelled)
    return _svg(figure)
