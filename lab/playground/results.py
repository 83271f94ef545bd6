"""What the playground shows, as JSON with the pictures inside."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.corpus.batches import to_pixels
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.model import Model
from mirrorlab.pipeline import Engine, Pixels, Shown
from mirrorlab.report.figures import inline, png, word_maps
from mirrorlab.report.page import word_strip
from mirrorlab.t2i.generators.base import Generated

Json = dict[str, Any]


def _picture(pixels: Pixels) -> Json:
    return {"src": inline(png(pixels)), "size": len(pixels)}


def _key(seed: int, copy: int) -> object:
    """As `mirrorlab generate` has it for its first caption."""
    return seed, 0, copy


def drawn(engine: Engine, text: str, seed: int, count: int) -> Json:
    (prompt,) = engine.understood([text], warn=True)
    pictures = engine.pictures([prompt] * count, [_key(seed, copy) for copy in range(count)])
    return {"prompt": prompt, "pictures": [_picture(pixels) for pixels in pictures]}


def _with_sketch(engine: Engine, prompt: str, key: object) -> tuple[list[Tensor], Generated]:
    """StackGAN returns only its second stage; the first is what that stage encodes."""
    generator, sketches = engine.components.trained("generator"), []
    if not hasattr(generator, "sketcher"):
        return [], engine.paint([prompt], [key])
    with generator.encode.register_forward_pre_hook(lambda _, given: sketches.append(given[0])):
        return sketches, engine.paint([prompt], [key])


def explained(engine: Engine, text: str, seed: int, copy: int) -> Json:
    """The stages of one drawn picture, and each attending stage's map for each word."""
    (prompt,) = engine.understood([text], warn=False)
    sketches, generated = _with_sketch(engine, prompt, _key(seed, copy))
    stages = [to_pixels(stage)[0] for stage in (*sketches, *generated.pictures)]
    attention = [
        {"size": maps.shape[-1], "words": word_strip(stages[-1], tokenize(prompt), maps[0])["words"]}
        for maps in generated.attention
    ]
    return {"stages": [_picture(stage) for stage in stages], "attention": attention}


def described(engine: Engine, picture: Image.Image, include: Sequence[str], beam: int | None) -> Json:
    wanted, decoding, pixels = Constraints.every(include, {}), engine.decoding(beam), engine.caption_pixels(picture)
    engine.check_wanted(wanted, decoding)
    (said,) = engine.describe([Shown(pixels, (), wanted)], decoding)
    words = word_strip(pixels, said.words, word_maps(said))["words"]
    return {"picture": _picture(pixels), "caption": said.text, "confidence": said.confidence, "words": words}


def round_trip(engine: Engine, start: str | Image.Image, rounds: int, seed: int) -> Json:
    trips = Model(engine).cycle(start, rounds=rounds, seed=seed)
    return {
        "picture": None if isinstance(start, str) else _picture(engine.caption_pixels(start)),
        "text": trips[0].text,
        "rounds": [{"picture": _picture(np.asarray(trip.picture)), "caption": trip.caption} for trip in trips],
    }
