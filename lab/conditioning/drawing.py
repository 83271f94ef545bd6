"""What a generator is told beside the caption."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.corpus.batches import Text, to_tensor
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import NONE, Extras
from mirrorlab.corpus.vocabulary import detokenize, has_words, tokenize
from mirrorlab.runs.components import Components
from mirrorlab.runs.folder import Run
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.conditional.base import ConditionalGenerator, PromptInputs
from mirrorlab.t2i.generators.base import Generator


class Told(NamedTuple):
    extras: Extras = NONE
    image: NDArray[np.uint8] | None = None  # to be edited


def asked_of(run: Run, example: Example, caption: str, rng: np.random.Generator) -> tuple[str, Extras]:
    """The caption and the extras with which an example of the data is drawn, in training and in scoring."""
    words = tokenize(caption)
    if run.settings.needs == "captions":
        others = [other for other in example.captions if has_words(other) and tokenize(other)[: len(words)] != words]
        return caption, Extras(captions=tuple(others[number] for number in rng.permutation(len(others))))
    if run.settings.needs == "picture":
        swaps = [word for word in run.settings.t2i.generator.swaps if not run.vocabulary.encode(word, 1).unknown]
        old = [word for word in words if word in swaps]
        new = [word for word in swaps if word not in words]
        if old and new:
            change = {old[0]: new[rng.integers(len(new))]}
            caption = detokenize([change.get(word, word) for word in words])
    return caption, example.extras


@torch.no_grad()
def prompt_for(
    components: Components, generator: Generator, captions: Sequence[str], told: Sequence[Told], limit: int
) -> TextFeatures:
    """`limit` is the most words that are read of any one text."""
    assert isinstance(generator, ConditionalGenerator)
    run = components.run
    device = components.device
    encoder = components.trained("text_encoder")

    def read(texts: Sequence[str]) -> TextFeatures:
        return encoder(Text.encode(texts, run.vocabulary, limit, device))

    inputs = PromptInputs(captions, [one.extras for one in told], read, run.index.names)
    if images := [one.image for one in told if one.image is not None and run.settings.needs == "picture"]:
        inputs = replace(inputs, source=components.trained("trunk")(to_tensor(np.stack(images), device)))
    return generator.prompt(inputs)
