"""Images without captions, for a generator that can learn from those."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch, Pairs, Text, to_tensor
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.runs.context import CHUNK, StageContext
from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.t2i import augment
from mirrorlab.train.stages.unpaired import with_uncaptioned
from mirrorlab.training import distributed
from mirrorlab.training.devices import laid_out
from mirrorlab.training.randomness import numpy_rng

SEARCHED = 2**15  # the most training captions among which an uncaptioned image's are found
NEAREST = 30  # it gets one of so many, or of the nearest hundredth if that is fewer


def images_from(context: StageContext, pools: Sequence[Pairs], count: int, step: int) -> Tensor:
    """This process's part of `count` images, cropped and mirrored. Every image of every pool is equally likely."""
    rng = numpy_rng(context.settings.seed_for("t2i"), "t2i", "decoder", step)
    sizes = [len(pool) for pool in pools]
    counts = rng.multivariate_hypergeometric(sizes, count)
    rows = [rng.choice(size, taken, replace=False) for size, taken in zip(sizes, counts, strict=True)]
    pixels = np.concatenate([pool.pixels_at(own, rng) for pool, own in zip(pools, rows, strict=True) if len(own)])
    if context.settings.t2i.augment.flip:
        pixels = np.where(rng.random((count, 1, 1, 1)) < 0.5, pixels[:, :, ::-1], pixels)
    images = to_tensor(pixels[distributed.local_slice(count)], context.components.device)
    return laid_out(augment.crop(images, context.settings.size))


@torch.no_grad()
def partly_labelled(context: StageContext, name: str, size: int) -> tuple[StageContext, Callable[[int], Batch]]:
    """Batches in which each uncaptioned image gets one of the training captions that DAMSM finds nearest to it.

    The captioner's own captions serve worse: one that has learned from few pairs knows few words.
    """
    paired = len(context.paired_rows)
    pooled = with_uncaptioned(context)
    part = pooled.components.trained
    pool = pooled.pairs("train").without_images()
    features = pooled.features(part("trunk"), "train")
    known = spread([text for one in pool.examples[:paired] for text in one.captions if has_words(text)], SEARCHED)
    texts = (Text.encode(some, pool.vocabulary, pool.max_words, pool.device) for some in batches(known, 4 * CHUNK))
    sentences = torch.cat([part("text_encoder")(text).sentence for text in texts])
    nearest = min(NEAREST, max(len(known) // 100, 1))
    labelled = min(max(round(pooled.settings.unpaired.prior * size), 1), size - 1)

    def batch_at(step: int) -> Batch:
        rng = numpy_rng(pooled.settings.seed_for(name), name, "labelled", step)
        own, others = rng.integers(paired, size=size - labelled), rng.integers(paired, len(pool), labelled)
        with torch.autocast(pool.device.type, enabled=False):
            images = part("damsm").to_whole(features.at(others).pooled.to(sentences.dtype))
            found = cosines(images, sentences).topk(nearest).indices
        examples = [pool.examples[row] for row in own]
        for row, candidates in zip(others, found.tolist(), strict=True):
            examples.append(replace(pool.examples[row], captions=(known[rng.choice(candidates)],)))
        share = distributed.local_slice(size)
        batch = replace(pool, examples=examples).without_images().batch(np.arange(size), rng, share)
        return replace(batch, rows=np.concatenate([own, others])[share])

    return pooled, batch_at
