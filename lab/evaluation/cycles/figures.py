"""A strip of images and a chart of drift curves."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from mirrorlab.inference.figures import png, tile
from mirrorlab.runs.conditioning.generator import Pixels

GAP = 4


def strip(images: Sequence[Image.Image | Pixels]) -> bytes:
    """A PNG file with the images side by side."""
    tiles = [tile(np.asarray(image)) for image in images]
    side = tiles[0].width
    whole = Image.new("RGB", (len(tiles) * (side + GAP) - GAP, side), "white")
    for number, one in enumerate(tiles):
        whole.paste(one, (number * (side + GAP), 0))
    return png(whole)


def drift_chart(curves: Mapping[str, Sequence[float]]) -> bytes:
    """A PNG file with one panel for each curve over the rounds."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    columns = min(len(curves), 3 if len(curves) % 3 == 0 else 2)
    rows = -(-len(curves) // columns)
    figure = Figure(figsize=(3.4 * columns, 2.5 * rows), layout="constrained")
    for number, (name, values) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xlabel="round", title=name, xlim=(0.7, len(values) + 0.3))
        axes.plot(range(1, len(values) + 1), values, marker="o", clip_on=False)
        axes.set_ylim(min(0, *values), 1.05 * max(1, *values))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
