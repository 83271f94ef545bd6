"""The text that a GAN is trained and validated on: a batch's captions, with the extra input if it takes one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from mirrorlab.conditioning.drawing import Told, asked_of, prompt_for
from mirrorlab.corpus.batches import Batch, Pairs, Text, to_pixels
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.vocabulary import detokenize
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.stages.context import StageContext
from mirrorlab.t2i.generators.base import Generator
from mirrorlab.training import distributed
from mirrorlab.training.randomness import numpy_rng, rows_at


@torch.no_grad()
def prompted(context: StageContext, generator: Generator, pairs: Pairs, batch: Batch) -> tuple[Batch, TextFeatures]:
    """The batch with the captions that are asked for, which differ from the image's own in an edit."""
    with torch.autocast(pairs.device.type, enabled=False):
        if generator.needs is None:
            return batch, context.components.trained("text_encoder")(batch.text)
        rng = numpy_rng("asked", int(torch.randint(1 << 31, ())))
        run = context.components.run
        asked = [
            asked_of(run, pairs.examples[row], detokenize(words), rng)
            for row, words in zip(batch.rows, batch.text.words, strict=True)
        ]
        captions = [caption for caption, _ in asked]
        told = [Told(extras, pixels) for (_, extras), pixels in zip(asked, to_pixels(batch.images), strict=True)]
        text = Text.encode(captions, pairs.vocabulary, pairs.max_words, pairs.device)
        return replace(batch, text=text), prompt_for(context.components, generator, captions, told, pairs.max_words)


def story_batches(context: StageContext, stage: str, pairs: Pairs, size: int) -> Callable[[int], Batch]:
    """Each holds the first frames of several stories, one story after another."""
    frames = context.settings.t2i.generator.frames
    seed = context.settings.seed_for(stage)
    listed = [(example.extras.story, example.extras.frame) for example in pairs.examples]
    starts = [n for n, (story, _) in enumerate(listed) if listed[n : n + frames] == [(story, f) for f in range(frames)]]
    if len(starts) < size // frames:
        raise InputError(
            f"A batch takes {size // frames} stories of {frames} frames, and the training data has {len(starts)}. "
            "Lower t2i.generator.frames or t2i.batch."
        )
    if size // frames % distributed.world_size():
        raise InputError(
            f"{distributed.world_size()} processes cannot share {size // frames} stories. Change t2i.batch."
        )

    def batch_at(step: int) -> Batch:
        first = np.array(starts)[rows_at(step, len(starts), size // frames, seed, stage)]
        rows = (first[:, None] + np.arange(frames)).ravel()
        return pairs.batch(rows, numpy_rng(seed, stage, "captions", step), distributed.local_slice(size))

    return batch_at
