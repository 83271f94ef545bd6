"""What the playground shows, as JSON with the images inside."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.corpus.batches import to_pixels
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.model import Model
from mirrorlab.pipeline import CaptionerInput, Pipeline, Pixels
from mirrorlab.report.figures import inline, png, word_maps
from mirrorlab.report.page import word_strip

Json = dict[str, Any]


def _image(pixels: Pixels) -> Json:
    return {"src": inline(png(pixels)), "size": len(pixels)}


def _key(seed: int, copy: int) -> object:
    """As `mirrorlab generate` has it for its first caption."""
    return seed, 0, copy


def drawn(pipeline: Pipeline, text: str, seed: int, count: int) -> Json:
    (prompt,) = pipeline.clean_prompts([text], warn=True)
    images = pipeline.images([prompt] * count, [_key(seed, copy) for copy in range(count)])
    return {"prompt": prompt, "pictures": [_image(pixels) for pixels in images]}


def explained(pipeline: Pipeline, text: str, seed: int, copy: int) -> Json:
    """The stages of one drawn image, and each attending stage's map for each word."""
    (prompt,) = pipeline.clean_prompts([text], warn=False)
    generated = pipeline.generate([prompt], [_key(seed, copy)])
    stages = [to_pixels(stage)[0] for stage in (*generated.sketches, *generated.images)]
    attention = [
        {"size": maps.shape[-1], "words": word_strip(stages[-1], tokenize(prompt), maps[0])["words"]}
        for maps in generated.attention
    ]
    return {"stages": [_image(stage) for stage in stages], "attention": attention}


def described(pipeline: Pipeline, image: Image.Image, include: Sequence[str], beam: int | None) -> Json:
    wanted = Constraints.every(include, {})
    decoding = pipeline.decoding(beam)
    pixels = pipeline.caption_pixels(image)
    pipeline.check_wanted(wanted, decoding)
    (said,) = pipeline.describe([CaptionerInput(pixels, (), wanted)], decoding)
    words = word_strip(pixels, said.words, word_maps(said))["words"]
    return {"picture": _image(pixels), "caption": said.text, "confidence": said.confidence, "words": words}


def round_trip(pipeline: Pipeline, start: str | Image.Image, rounds: int, seed: int) -> Json:
    trips = Model(pipeline).cycle(start, rounds=rounds, seed=seed)
    return {
        "picture": None if isinstance(start, str) else _image(pipeline.caption_pixels(start)),
        "text": trips[0].text,
        "rounds": [{"picture": _image(np.asarray(trip.picture)), "caption": trip.caption} for trip in trips],
    }
