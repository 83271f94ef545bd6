"""Samples of a layout GAN and of a graph captioner, on the first test images that have two kinds of object.

Run: python benchmarks/annotated.py DATA GENERATOR CAPTIONER FIGURE.jpg
DATA needs boxes, such as those of `mirrorlab data annotate`.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

import mirrorlab
from mirrorlab.corpus.extras.types import Region
from mirrorlab.corpus.loading.attach import attach_extras
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.evaluation.report.grids import INK, font_of

SHOWN = 8
SEEDS = 2
TILE = 128
GAP = 4


def given(objects: Sequence[Region]) -> dict[str, Any]:
    return {"objects": [{"label": one.label, "box": [*(one.box or ())]} for one in objects]}


def outlined(objects: Sequence[Region]) -> Image.Image:
    tile = Image.new("RGB", (TILE, TILE), "#eef0f4")
    pen = ImageDraw.Draw(tile)
    for one in objects:
        corners = [(TILE - 1) * edge for edge in one.box or ()]
        pen.rectangle(corners, outline=INK)
        pen.text((corners[0] + 2, corners[1] + 1), one.label, INK, font_of(11))
    return tile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "generator", "captioner", "figure"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    test = attach_extras(read_corpus(arguments.data, ReadOptions()), arguments.data, "layout").splits["test"]
    examples = [one for one in test if len({region.label for region in one.extras.largest(2).objects}) == 2][:SHOWN]
    generator, captioner = mirrorlab.load(arguments.generator), mirrorlab.load(arguments.captioner)
    figure = Image.new("RGB", (SHOWN * (TILE + GAP) - GAP, (SEEDS + 1) * (TILE + GAP) - GAP), "white")
    print("| Object in the graph | Caption | Other object | Caption |\n|---|---|---|---|")
    for column, example in enumerate(examples):
        objects = example.extras.largest(4).objects
        images = [generator.generate(example.captions[0], given=given(objects), seed=seed) for seed in range(SEEDS)]
        for row, tile in enumerate([outlined(objects), *images]):
            figure.paste(tile.resize((TILE, TILE)), (column * (TILE + GAP), row * (TILE + GAP)))
        photograph = example.image.open()
        said = (
            f"{one.label} | {captioner.caption(photograph, given=given([one]))}"
            for one in example.extras.largest(2).objects
        )
        print(f"| {' | '.join(said)} |")
    figure.save(arguments.figure, quality=92, subsampling=0)


if __name__ == "__main__":
    main()
