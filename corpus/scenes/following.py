"""The oracle on the extended scenes: was the extra input followed? Each judge says so of one image or caption."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import overlap
from mirrorlab.corpus.scenes.extended import STYLES
from mirrorlab.corpus.scenes.faithfulness import things_of
from mirrorlab.corpus.scenes.oracle import FOREGROUND, OVERLAP, UNCLEAR, hear, see
from mirrorlab.corpus.scenes.shapes import BACKGROUND, COLOURS, PLACES, SHAPES, Thing
from mirrorlab.corpus.vocabulary import tokenize

Pixels = NDArray[np.uint8]
IN_BOX = 0.5  # the least intersection over union
APART = 0.2  # of the side: how far one centre must lie beyond another to be left of it, or above


def _matched(pixels: Pixels, names: Sequence[str], fits: Callable[[Sequence[Thing]], bool]) -> bool:
    """Whether the image shows just these things, in some order that `fits`."""
    seen = see(pixels)
    orders = permutations(seen) if len(seen) == len(names) else ()
    return any([thing.name for thing in order] == list(names) and fits(order) for order in orders)


def in_their_boxes(pixels: Pixels, example: Example) -> bool:
    things = things_of(example)

    def fits(seen: Sequence[Thing]) -> bool:
        return all(overlap(one.box, thing.box) >= IN_BOX for one, thing in zip(seen, things, strict=True))

    return _matched(pixels, [thing.name for thing in things], fits)


def in_their_quarters(pixels: Pixels, example: Example) -> bool:
    things = things_of(example)
    places = [thing.place for thing in things]
    return _matched(pixels, [thing.name for thing in things], lambda seen: [one.place for one in seen] == places)


def show_their_objects(pixels: Pixels, example: Example) -> bool:
    """Wherever they lie. Objects that touch, or have the wrong size, are not seen as such."""
    return _matched(pixels, [thing.name for thing in things_of(example)], lambda seen: True)


def as_answered(pixels: Pixels, example: Example) -> bool:
    """Of the example's first caption, which may be a question with its answer."""
    said = example.captions[0]
    facts = [fact for fact in (*COLOURS, *SHAPES, *PLACES) if fact in said]
    seen = see(pixels)
    return len(seen) == 1 and UNCLEAR not in seen[0].name and {*facts} <= {seen[0].colour, seen[0].shape, seen[0].place}


def fill_their_masks(pixels: Pixels, example: Example) -> bool:
    """Whatever their colours: the foreground is the masks' union."""
    drawn = np.linalg.norm(pixels.astype(float) - BACKGROUND, axis=-1) > FOREGROUND
    asked = np.max([thing.mask(len(pixels)) for thing in things_of(example)], axis=0) > 0.4
    return bool((drawn & asked).sum() >= OVERLAP * (drawn | asked).sum())


def graph_holds(pixels: Pixels, example: Example) -> bool:
    def fits(seen: Sequence[Thing]) -> bool:
        for first, how, second in example.extras.relations:
            across = seen[second].x - seen[first].x
            down = seen[second].y - seen[first].y
            if {"left of": across, "right of": -across, "above": down, "below": -down}[how] < APART:
                return False
        return True

    return _matched(pixels, [region.label for region in example.extras.objects], fits)


def relations_hold(caption: str, example: Example) -> bool:
    claims = hear(caption)
    things = things_of(example)
    return bool(claims.relations and claims.names_hold(things) and claims.positions_hold(things))


def graph_named(caption: str, example: Example) -> bool:
    """It is the graph's own caption, but that any relation may be named that holds."""
    graph = example.extras
    true = [example.captions[0]]
    for first, how, second in graph.relations:
        a, b = (next(one for one in things_of(example) if one.box == graph.objects[n].box) for n in (first, second))
        true = [true[0].replace(how, other) for other in a.relations(b)]
    return tokenize(caption) in map(tokenize, true)


def styled(caption: str, example: Example, style: str) -> bool:
    """It has the wording of that style and no other's, and names every thing."""
    said = " ".join(tokenize(caption))
    marked = {name for name, forms in STYLES.items() for form in forms if form[-1] != "}" and form[3:] in said}
    return (marked or {"factual"}) == {style} and hear(caption).names_hold(things_of(example))


def change_named(caption: str, example: Example) -> bool:
    return tokenize(caption) == tokenize(example.captions[0])


@dataclass(frozen=True)
class Measure:
    of: str
    judge: Callable[[Pixels, Example], bool]


MEASURES = {
    "place": Measure("images that show just the named object, in its box", in_their_boxes),
    "layout": Measure("images that show just the labelled objects, each in its box", in_their_boxes),
    "masks": Measure("images whose foreground is that of the given masks", fill_their_masks),
    "labels": Measure("images that show just the labelled objects, each in its box", in_their_boxes),
    "sparse masks": Measure("images that show just the labelled objects, each in its mask's box", in_their_boxes),
    "training masks": Measure("images with the colour, shape and place that the caption gives", in_their_quarters),
    "questions": Measure("images with the colour, shape and place that the answers give", in_their_quarters),
    "training questions": Measure("images of one clear object, of which the caption or the answer holds", as_answered),
    "graph": Measure("images that show just the graph's objects, and all its relations", graph_holds),
    "dialog": Measure("images with the colour, shape and place that only the answers give", in_their_quarters),
    "captions": Measure("images with the colour, shape and place that three captions give", in_their_quarters),
    "story": Measure("frames that show the story's object where their sentence puts it", in_their_quarters),
    "picture": Measure("edits that recolour the named object and keep every other, all in place", in_their_boxes),
    "hole": Measure(
        "filled holes that show the object which the caption names and the rest does not show", in_their_boxes
    ),
}
