"""Scenes for systems that take more than a caption. Captions leave out what only the extra input is to tell."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, permutations

from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.extras.types import Extras, Polygon, Region
from mirrorlab.corpus.scenes.generate import FORMAT, Kinds, describe, kinds_in, listed, random_things, sizes_of
from mirrorlab.corpus.scenes.shapes import PLACES, Scene, Thing

STYLES = {
    "factual": ("{}", "there is {}"),
    "romantic": ("{} dreaming of love", "{} under the tender moon"),
    "humorous": ("{} wearing silly hats", "{} looking for pizza"),
}
FRAMES = 3
_ARM = ((0.35, 1), (0.35, 0.35), (1, 0.35))
_OUTLINES: dict[str, Polygon] = {
    "circle": tuple((math.cos(turn * math.pi / 12), math.sin(turn * math.pi / 12)) for turn in range(24)),
    "square": ((-0.85, -0.85), (0.85, -0.85), (0.85, 0.85), (-0.85, 0.85)),
    "triangle": ((0, -1), (1, 1), (-1, 1)),
    "cross": tuple(
        (across * x, down * y)
        for across, down in ((1, 1), (1, -1), (-1, -1), (-1, 1))
        for x, y in _ARM[:: across * down]
    ),
}

Things = tuple[Thing, ...]
Made = tuple[Things, Sequence[str], Extras]
Maker = Callable[[random.Random, Kinds, int], Iterator[Made]]
"""Takes the kinds of thing that the split may show, and the images' size. It makes a scene, or a story's frames."""


def region_of(thing: Thing, article: str = "") -> Region:
    outline = tuple((thing.x + x * thing.radius, thing.y + y * thing.radius) for x, y in _OUTLINES[thing.shape])
    return Region(article + thing.name, thing.box, (outline,))


def _until(rng: random.Random, kinds: Kinds, fits: Callable[[Things], bool]) -> Things:
    while not fits(things := random_things(rng, kinds)):
        pass
    return things


def _one(rng: random.Random, kinds: Kinds) -> Thing:
    return rng.choice(random_things(rng, kinds))


def _of_different_shapes(things: Things) -> bool:
    return len({thing.shape for thing in things}) == len(things)


def _moved(thing: Thing, place: str) -> Thing:
    row, column = divmod(PLACES.index(place), 2)
    return replace(thing, x=round(thing.x % 0.5 + column / 2, 4), y=round(thing.y % 0.5 + row / 2, 4))


def _place(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    thing = replace(_one(rng, kinds), x=round(rng.uniform(0.22, 0.78), 4), y=round(rng.uniform(0.22, 0.78), 4))
    (left, top, right, bottom) = thing.box
    x = thing.x
    y = thing.y
    points = ("left", left, y), ("top", x, top), ("right", right, y), ("bottom", x, bottom)
    yield (thing,), (f"a {thing.name}", f"picture with a {thing.name}"), Extras((region_of(thing),), keypoints=points)


def _layout(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    things = random_things(rng, kinds)
    yield things, describe(things, rng), Extras(tuple(map(region_of, things)))


def _graph(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    things = _until(rng, kinds, lambda things: len(things) > 1)
    mixed = rng.sample(things, len(things))  # so that an object's number says nothing of its place
    pairs = [rng.sample(pair, 2) for pair in combinations(range(len(mixed)), 2)]
    relations = tuple((a, how, b) for a, b in pairs for how in mixed[a].relations(mixed[b]))
    yield things, describe(things, rng), Extras(tuple(map(region_of, mixed)), relations)


def _dialog(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    thing = _one(rng, kinds)
    turns = [("what colour", thing.colour), ("which shape", thing.shape), ("where", thing.place), ("any people", "no")]
    yield (thing,), ("one shape",), Extras(dialog=tuple(rng.sample(turns, len(turns))))


def _questioned(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    thing = _one(rng, kinds)
    turns = ("what colour", thing.colour), ("which shape", thing.shape), ("where", thing.place)
    yield (thing,), (f"a {thing.name}",), Extras(dialog=turns, described=tuple(map(" ".join, turns)))


def _placed(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    thing = _one(rng, kinds)
    yield (thing,), (f"{thing.name} {thing.place}", f"a {thing.name} in the {thing.place}"), Extras((region_of(thing),))


def _captions(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    thing = _one(rng, kinds)
    yield (thing,), (f"something {thing.colour}", f"a {thing.shape}", f"it is in the {thing.place}"), Extras()


def _story(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    thing = _one(rng, kinds)
    places = rng.sample(PLACES, FRAMES)
    story = (f"a {thing.name} starts {places[0]}", *(f"it moves {place}" for place in places[1:]))
    for frame, place in enumerate(places):
        extras = Extras(story=story, frame=frame)
        yield (_moved(thing, place),), (extras.story_so_far,), extras


def _image(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    things = _until(rng, kinds, _of_different_shapes)
    yield things, [f"a {thing.name}" for thing in things], Extras()


def _hole(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    things = random_things(rng, kinds)
    yield things, describe(things, rng), Extras()


def _relations(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    first, second, *rest = things = _until(rng, kinds, lambda things: len(things) > 1)
    said = [(a, how, b) for a, b in permutations((first, second)) for how in a.relations(b)]
    others = [f"a {thing.name}" for thing in rest]
    yield things, [listed([f"a {a.name} {how} a {b.name}", *others]) for a, how, b in said], Extras()


def _regions(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    things = random_things(rng, kinds)
    yield things, describe(things, rng), Extras(regions=tuple(region_of(thing, "a ") for thing in things))


def _pairs(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    things = _until(rng, kinds, lambda things: len(things) > 1)
    pairs = permutations(range(len(things)), 2)
    relations = tuple((a, how, b) for a, b in pairs for how in things[a].relations(things[b]))
    yield things, describe(things, rng), Extras(tuple(map(region_of, things)), relations)


def _abstract_graph(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    """Some of the things in any order, each with or without its colour. The first two may be related."""
    things = random_things(rng, kinds)
    chosen = rng.sample(things, rng.randint(1, len(things)))
    objects = tuple(Region(rng.choice((thing.name, thing.shape)), thing.box) for thing in chosen)
    phrases = [f"a {one.label}" for one in objects]
    relations: tuple[tuple[int, str, int], ...] = ()
    if len(chosen) > 1 and rng.random() < 0.5:
        relations = ((0, rng.choice(chosen[0].relations(chosen[1])), 1),)
        phrases[:2] = [f"{phrases[0]} {relations[0][1]} {phrases[1]}"]
    yield things, (listed(phrases),), Extras(objects, relations, described=describe(things, rng))


def _style(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    things = random_things(rng, kinds)
    names = listed([f"a {thing.name}" for thing in things])
    yield things, [rng.choice(forms).format(names) for forms in STYLES.values()], Extras(styles=tuple(STYLES))


def _change(rng: random.Random, kinds: Kinds, size: int) -> Iterator[Made]:
    before = after = _until(rng, kinds, _of_different_shapes)
    one = rng.choice(before)
    how = rng.choice(("turned", "appeared", "disappeared", "moved", "stayed"))
    others = tuple(thing for thing in before if thing is not one)
    said = "nothing changed" if how == "stayed" else f"the {one.name} {how}"
    if how == "turned":
        colour = rng.choice([colour for colour, shape in kinds if shape == one.shape and colour != one.colour])
        after = (*others, replace(one, colour=colour))
        said = f"{said} {colour}"
    elif how == "moved":
        free = [place for place in PLACES if place not in {thing.place for thing in before}]
        after = (*others, _moved(one, rng.choice(free)))
    elif how != "stayed":
        before, after = (others, before) if how == "appeared" else (before, others)
    # The camera shakes, which is no change.
    across = rng.uniform(-0.02, 0.02)
    down = rng.uniform(-0.02, 0.02)
    shaken = tuple(replace(thing, x=round(thing.x + across, 4), y=round(thing.y + down, 4)) for thing in after)
    yield before, (said,), Extras(after=Scene("after", shaken, size), described=describe(before, rng) if before else ())


MAKERS: dict[str, Maker] = {
    "place": _place,
    "layout": _layout,
    "labels": _layout,
    "masks": _layout,
    "sparse masks": _layout,
    "training masks": _placed,
    "graph": _graph,
    "dialog": _dialog,
    "questions": _dialog,
    "training questions": _questioned,
    "captions": _captions,
    "story": _story,
    "picture": _image,
    "hole": _hole,
    "relations": _relations,
    "regions": _regions,
    "pairs": _pairs,
    "abstract graph": _abstract_graph,
    "style": _style,
    "change": _change,
}


def extended_scenes(need: str, size: int, count: int = 10_000) -> Corpus:
    """With splits as large as those of the plain scenes, and the same pairs held out."""

    def endless(split: str) -> Iterator[Made]:
        rng = random.Random(f"scenes {split} {need}")
        kinds = kinds_in(split)
        while True:
            yield from MAKERS[need](rng, kinds, size)

    splits: dict[str, list[Example]] = {}
    for split, number in sizes_of(count).items():
        for index, (things, captions, extras) in enumerate(islice(endless(split), number)):
            scene = Scene(f"{split}-{index:05d}", things, size)
            splits.setdefault(split, []).append(Example(scene.name, scene, tuple(captions), extras=extras))
    return Corpus(FORMAT, splits)
