"""The oracle's verdicts on many images or captions: for each measure, one True or False per case it applies to."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.scenes.generate import HELD_OUT
from mirrorlab.corpus.scenes.oracle import hear, see
from mirrorlab.corpus.scenes.shapes import Scene, Thing

MEASURES = {
    "one_object": "one-object captions whose image shows that colour and shape, and nothing else",
    "objects": "images that show just the objects named, each with its colour and shape",
    "count": "images with as many objects as the caption names",
    "position": "captions with places or relations whose image has the named objects there",
    "held_out": "one-object captions of a pair never seen in training whose image is right",
    "caption_objects": "captions that name every object by colour and shape, and no other",
    "caption_count": "captions that name as many objects as there are",
    "caption_position": "captions with places or relations in which all of them hold",
    "caption_held_out": "scenes with a pair never seen in training whose caption names every object rightly",
}
Verdicts = dict[str, list[bool]]


def things_of(example: Example) -> Sequence[Thing]:
    assert isinstance(example.image, Scene)
    return example.image.things


def _gather(cases: Iterable[dict[str, bool | None]]) -> Verdicts:
    verdicts: Verdicts = {}
    for case in cases:
        for name, verdict in case.items():
            if verdict is not None:
                verdicts.setdefault(name, []).append(verdict)
    return {name: verdicts[name] for name in MEASURES if name in verdicts}


def judge_images(images: Iterable[NDArray[np.uint8]], captions: Sequence[str]) -> Verdicts:
    def case(image: NDArray[np.uint8], caption: str) -> dict[str, bool | None]:
        things = see(image)
        claims = hear(caption)
        right = claims.names_hold(things)
        single = len(claims.names) == 1
        return {
            "one_object": right if single else None,
            "objects": right,
            "count": claims.count_holds(things),
            "position": claims.positions_hold(things),
            "held_out": right if single and claims.names[0] in HELD_OUT else None,
        }

    return _gather(case(image, caption) for image, caption in zip(images, captions, strict=True))


def judge_captions(captions: Sequence[str], scenes: Iterable[Sequence[Thing]]) -> Verdicts:
    def case(caption: str, things: Sequence[Thing]) -> dict[str, bool | None]:
        claims = hear(caption)
        right = claims.names_hold(things)
        return {
            "caption_objects": right,
            "caption_count": claims.count_holds(things),
            "caption_position": claims.positions_hold(things),
            "caption_held_out": right if any(thing.name in HELD_OUT for thing in things) else None,
        }

    return _gather(case(caption, things) for caption, things in zip(captions, scenes, strict=True))
