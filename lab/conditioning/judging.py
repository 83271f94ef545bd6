"""On the scenes: the share of images or captions that follow their extra input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mirrorlab.caption.captioner import Caption
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.scenes import following
from mirrorlab.corpus.scenes.faithfulness import things_of
from mirrorlab.corpus.scenes.oracle import hear
from mirrorlab.corpus.scenes.shapes import Scene
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.eval.captions.metrics.dense import dense_map

SAID = {
    "relations": "captions that name every object, and state a relation that holds",
    "style": "captions in the style asked for that name every object",
    "change": "captions that name the change and its object, word for word",
    "regions": "the best possible mAP, over overlaps of 0.3 to 0.7, where a phrase must be right word for word",
}


def _edited(example: Example, text: str) -> Example:
    """As it should look after the edit."""
    colours = {shape: colour for colour, shape in map(str.split, hear(text).names)}
    things = tuple(replace(thing, colour=colours.get(thing.shape, thing.colour)) for thing in things_of(example))
    return replace(example, image=Scene(example.id, things, 0))


def images_follow(
    need: str, images: Sequence[NDArray[np.uint8]], examples: Sequence[Example], texts: Sequence[str]
) -> list[bool]:
    wanted = map(_edited, examples, texts) if need == "picture" else examples
    return [following.MEASURES[need].judge(*case) for case in zip(images, wanted, strict=True)]


def _word_for_word(phrases: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    return [tokenize(phrase) in map(tokenize, true) for phrase, true in zip(phrases, references, strict=True)]


def captions_follow(need: str, said: Sequence[Caption], examples: Sequence[Example], styles: Sequence[str]) -> float:
    """From 0 to 1. `styles` are those asked for, if any."""
    if need == "regions":
        return dense_map([one.spots for one in said], [one.extras.regions for one in examples], _word_for_word, [0.5])
    texts = [one.text for one in said]
    if need == "style":
        return float(np.mean([*map(following.styled, texts, examples, styles)]))
    return float(
        np.mean([*map(following.change_named if need == "change" else following.relations_hold, texts, examples)])
    )
