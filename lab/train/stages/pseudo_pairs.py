"""A run that has both uncaptioned images and unpaired captions matches them, and every stage learns from the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.runs.context import CHUNK, StageContext
from mirrorlab.runs.data import decode_again
from mirrorlab.shared_encoders.matching import caption_vectors, match
from mirrorlab.shared_encoders.text.subword import Subword
from mirrorlab.train.stages.unpaired import Unpaired, gather
from mirrorlab.training.randomness import numpy_rng

MOST_CAPTIONS = 2**15  # of each kind: those of real pairs, and the unpaired ones

Result = TypeVar("Result")


def _with_all_images(context: StageContext, unpaired: Unpaired) -> StageContext:
    """Its training split is the data's, whole, and then the images of `unpaired.pictures`."""
    data = context.data
    train = data.corpus.splits["train"]
    if further := unpaired.images[len(train) - len(context.paired_rows) :]:
        corpus = replace(data.corpus, splits={**data.corpus.splits, "train": [*train, *further]})
        data = replace(data, prepared=decode_again(corpus, context.settings.size, context.quiet, data.framing))
    return replace(context, data=data, pooled=True)


@torch.no_grad()
def with_pseudo_pairs(context: StageContext) -> StageContext:
    """The images of real pairs keep their captions, and each other image gets `unpaired.matches` captions."""
    unpaired = gather(context)
    whole = _with_all_images(context, unpaired)
    examples = whole.data.corpus.splits["train"]
    paired = set(context.paired_rows.tolist())
    real = [(row, caption) for row in sorted(paired) for caption in examples[row].captions if has_words(caption)]
    real = spread(real, MOST_CAPTIONS)
    captions = [*(caption for _, caption in real), *spread(unpaired.captions, MOST_CAPTIONS)]
    features = whole.features(context.components.built("trunk"), "train")
    encoder = context.components.built("text_encoder")
    found = match(
        torch.cat([features.at(np.array(rows)).pooled.cpu() for rows in batches(range(len(examples)), CHUNK)]),
        caption_vectors(captions, encoder.pieces if isinstance(encoder, Subword) else None),
        torch.tensor([(row, number) for number, (row, _) in enumerate(real)]),
        context.settings.unpaired.matches,
        numpy_rng(context.settings.seed, "pseudo-pairs"),
    )
    matched = [
        example if row in paired else replace(example, captions=tuple(captions[n] for n in numbers), label=None)
        for row, (example, numbers) in enumerate(zip(examples, found.tolist(), strict=True))
    ]
    return replace(whole, training_examples=matched)


def on_pseudo_pairs(work: Callable[[StageContext], Result], context: StageContext) -> Result:
    return work(with_pseudo_pairs(context))
