"""Reads images and captions of scenes back into things. It is fixed geometry; nothing in it is learned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mirrorlab.corpus.scenes.shapes import AREAS, BACKGROUND, COLOURS, NUMBERS, PLACES, PLURALS, SHAPES, Array, Thing
from mirrorlab.corpus.vocabulary import tokenize

UNCLEAR = "unclear"
FOREGROUND = 80  # RGB distance from the background at which a pixel belongs to something
SPECK = 0.008  # smaller patches, as a share of the image, are ignored; the smallest real thing covers 0.057
COLOUR_ERROR = 70  # the most that a patch's inner pixels may differ from a colour, on average; colours lie 135 apart
OVERLAP = 0.8  # the least intersection over union with an ideal shape
RADII = (0.12, 0.26)  # real things have 0.17 to 0.2


def see(pixels: NDArray[np.uint8]) -> list[Thing]:
    """The things in a square image [H, W, 3]. A patch of no clear colour or shape is `UNCLEAR` in that respect."""
    from scipy import ndimage

    offsets = pixels.astype(float) - BACKGROUND
    patches, count = ndimage.label(np.linalg.norm(offsets, axis=-1) > FOREGROUND)
    masks = (patches == index for index in range(1, count + 1))
    return [_read_patch(offsets, mask) for mask in masks if mask.mean() >= SPECK]


def _read_patch(offsets: Array, mask: NDArray[np.bool_]) -> Thing:
    from scipy import ndimage

    core = ndimage.binary_erosion(mask)
    inner = offsets[core if core.any() else mask]
    errors = {name: np.linalg.norm(inner + BACKGROUND - rgb, axis=-1).mean() for name, rgb in COLOURS.items()}
    colour = min(errors, key=errors.__getitem__)
    paint = np.median(inner, axis=0)
    around = ndimage.binary_dilation(mask, iterations=2)
    covered = np.clip(offsets @ paint / max(float(paint @ paint), 1.0), 0, 1) * around
    if not covered.any():
        covered = mask.astype(float)
    y, x = (float(position + 0.5) / len(covered) for position in ndimage.center_of_mass(covered))
    overlap, shape, x, y, radius = max(_fit(shape, covered, x, y) for shape in SHAPES)
    clear = overlap >= OVERLAP and RADII[0] <= radius <= RADII[1]
    return Thing(colour if errors[colour] <= COLOUR_ERROR else UNCLEAR, shape if clear else UNCLEAR, x, y, radius)


def _fit(shape: str, covered: Array, x: float, y: float) -> tuple[float, str, float, float, float]:
    """Lay the shape of equal area over the patch's centre of mass, (x, y)."""
    radius = float(np.sqrt(covered.mean() / AREAS[shape]))
    y -= radius / 3 if shape == "triangle" else 0
    ideal = Thing(UNCLEAR, shape, x, y, radius).mask(len(covered))
    return float(np.minimum(ideal, covered).sum() / np.maximum(ideal, covered).sum()), shape, x, y, radius


@dataclass(frozen=True)
class Claims:
    """What a caption says."""

    names: tuple[str, ...]
    places: tuple[tuple[str, str], ...]  # (name, place)
    relations: tuple[tuple[str, str, str], ...]  # (name, relation, name)

    def names_hold(self, things: Sequence[Thing]) -> bool:
        """Every thing is named by colour and shape, and nothing else is."""
        return sorted(self.names) == sorted(thing.name for thing in things)

    def count_holds(self, things: Sequence[Thing]) -> bool:
        return len(self.names) == len(things)

    def positions_hold(self, things: Sequence[Thing]) -> bool | None:
        """None if the caption gives no position. A thing that is absent is in no position."""
        if not self.places and not self.relations:
            return None
        related = {(a.name, relation, b.name) for a in things for b in things for relation in a.relations(b)}
        return set(self.places) <= {(thing.name, thing.place) for thing in things} and set(self.relations) <= related


def _one_by_one(words: Sequence[str]) -> list[str]:
    """Spell out "two red circles" as "red circle red circle"."""
    singulars = {plural: shape for shape, plural in PLURALS.items()}
    counts = {word: count for count, word in NUMBERS.items()}
    spelt: list[str] = []
    for word in words:
        if word in singulars and len(spelt) >= 2 and spelt[-2] in counts:
            spelt[-2:] = [spelt[-1], singulars[word]] * counts[spelt[-2]]
        else:
            spelt.append(word)
    return spelt


def hear(caption: str) -> Claims:
    words = _one_by_one(tokenize(caption))
    found = [index for index, word in enumerate(words) if word in SHAPES]
    names = [f"{words[i - 1] if i and words[i - 1] in COLOURS else 'colourless'} {words[i]}" for i in found]
    places = []
    relations = []
    for number, (start, end) in enumerate(zip(found, [*found[1:], len(words)], strict=False)):
        after = " ".join(words[start + 1 : end])
        places += [(names[number], place) for place in PLACES if place in after]
        for relation in ("above", "below", "left of", "right of"):
            if relation in after and number + 1 < len(names):
                relations.append((names[number], relation, names[number + 1]))
    return Claims(tuple(names), tuple(places), tuple(relations))
