"""Editing with the default recipe: the oracle's verdict on the scenes, or a figure of edited flowers.

Run: python benchmarks/editing.py scenes RUN [--split val] [--count N]
     python benchmarks/editing.py flowers FIGURE.jpg PHOTO ... [--model RUN]
"""

import argparse
import random
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

import mirrorlab
from mirrorlab.corpus.scenes.faithfulness import things_of
from mirrorlab.corpus.scenes.generate import describe, scenes
from mirrorlab.corpus.scenes.oracle import see
from mirrorlab.corpus.scenes.shapes import COLOURS, SHAPES, Thing
from mirrorlab.evaluation.report.grids import labelled_grid

CHANGES = {"colour": [*COLOURS], "shape": [*SHAPES]}
PROMPTS = [
    "this flower has yellow petals",
    "this flower has red petals",
    "this flower has white petals and a yellow center",
    "this flower has many thin pointed purple petals",
]


def placed(things: Iterable[Thing]) -> list[tuple[str, str]]:
    return sorted((thing.name, thing.place) for thing in things)


def on_scenes(arguments: argparse.Namespace) -> None:
    """One object gets another colour or shape, and the text is any of the changed scene's five captions."""
    model = mirrorlab.load(arguments.run)
    examples = scenes(model.settings.size).splits[arguments.split][: arguments.count]
    rng = random.Random(0)
    for field, values in CHANGES.items():
        right = []
        for example in examples:
            things = list(things_of(example))
            one = rng.randrange(len(things))
            other = rng.choice([value for value in values if value != getattr(things[one], field)])
            things[one] = replace(things[one], **{field: other})
            edited = model.edit(example.image.open(), rng.choice(describe(things, rng)))
            right.append(placed(see(np.array(edited))) == placed(things))
        print(f"{field}: {np.mean(right):.1%} of {len(right)} edits show the changed scene, each object in its place")


def on_flowers(arguments: argparse.Namespace) -> None:
    model = mirrorlab.load(arguments.model)
    reconstructed = [np.array(model.edit(photo, PROMPTS[0], strength=0)) for photo in arguments.photos]
    rows = {"The photograph, reconstructed at strength 0": reconstructed}
    rows |= {prompt: [np.array(model.edit(photo, prompt)) for photo in arguments.photos] for prompt in PROMPTS}
    labelled_grid(list(rows), list(rows.values())).save(arguments.figure, quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    of_scenes = commands.add_parser("scenes")
    of_scenes.add_argument("run", type=Path)
    of_scenes.add_argument("--split", default="test", choices=["val", "test"])
    of_scenes.add_argument("--count", type=int, default=200)
    of_scenes.set_defaults(work=on_scenes)
    of_flowers = commands.add_parser("flowers")
    of_flowers.add_argument("figure", type=Path)
    of_flowers.add_argument("photos", nargs="+", type=Path)
    of_flowers.add_argument("--model", default="builtin")
    of_flowers.set_defaults(work=on_flowers)
    arguments = parser.parse_args()
    arguments.work(arguments)


if __name__ == "__main__":
    main()
