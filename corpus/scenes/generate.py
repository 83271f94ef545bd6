"""The seeded set of scenes, each with five wordings that all name every thing in it."""

import random
from collections.abc import Sequence
from itertools import product

from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.scenes.shapes import COLOURS, NUMBERS, PLURALS, SHAPES, Scene, Thing

FORMAT = "scenes"
HELD_OUT = frozenset({"red triangle", "green cross", "blue circle"})
"""Pairs that only the test split shows."""
ALL_ALIKE = 0.2  # the share of scenes whose things are all of one kind, so that counting matters

Kinds = Sequence[tuple[str, str]]
"""Colours with shapes."""


def random_things(rng: random.Random, kinds: Kinds) -> tuple[Thing, ...]:
    """Things in different quarters, clear of each quarter's edges."""
    count = rng.randint(1, 3)
    chosen = [rng.choice(kinds)] * count if rng.random() < ALL_ALIKE else rng.choices(kinds, k=count)
    things = []
    for quarter, (colour, shape) in zip(sorted(rng.sample(range(4), count)), chosen, strict=True):
        radius = rng.uniform(0.17, 0.2)
        slack = 0.22 - radius
        x, y = (0.25 + 0.5 * half + rng.uniform(-slack, slack) for half in (quarter % 2, quarter // 2))
        things.append(Thing(colour, shape, round(x, 4), round(y, 4), round(radius, 4)))
    return tuple(things)


def listed(phrases: Sequence[str]) -> str:
    return phrases[0] if len(phrases) == 1 else f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def describe(things: Sequence[Thing], rng: random.Random) -> tuple[str, ...]:
    names = [f"a {thing.name}" for thing in things]
    if len(things) == 1:
        related = f"there is {names[0]} in the {things[0].place} corner"
    else:
        related = listed([f"{names[0]} {rng.choice(things[0].relations(things[1]))} {names[1]}", *names[2:]])
    first = things[0]
    alike = len(things) > 1 and len(set(names)) == 1
    return (
        f"{NUMBERS[len(things)]} {first.colour} {PLURALS[first.shape]}" if alike else listed(names),
        listed([f"{thing.name} {thing.place}" for thing in things]),
        f"{NUMBERS[len(things)]} shape{'s' if len(things) > 1 else ''}: {listed(names)}",
        related,
        f"picture with {listed(rng.sample(names, len(names)))}",
    )


def sizes_of(count: int) -> dict[str, int]:
    """`count` training scenes, a twentieth as many for validation and a tenth for the test."""
    return {"train": count, "val": max(count // 20, 8), "test": max(count // 10, 8)}


def kinds_in(split: str) -> Kinds:
    return [kind for kind in product(COLOURS, SHAPES) if split == "test" or " ".join(kind) not in HELD_OUT]


def scenes(size: int, count: int = 10_000) -> Corpus:
    splits = {}
    for split, number in sizes_of(count).items():
        rng = random.Random(f"scenes {split}")
        kinds = kinds_in(split)
        examples = []
        for index in range(number):
            scene = Scene(f"{split}-{index:05d}", random_things(rng, kinds), size)
            label = ", ".join(sorted(thing.name for thing in scene.things))
            examples.append(Example(scene.name, scene, describe(scene.things, rng), label))
        splits[split] = examples
    return Corpus(FORMAT, splits)
