"""The captioner learns to say what tells its image from others: the cycle image → text → image."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mirrorlab.caption import discriminative
from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.discriminative import DiscriminativeStep, Images
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Pairs, Text
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.runs.components import DISCRIMINATIVE_CAPTIONER
from mirrorlab.runs.context import StageContext
from mirrorlab.shared_encoders.image.cache import Rows
from mirrorlab.train.stages.caption import captioner_job, cider_reward, continued_captioner
from mirrorlab.train.stages.reconstruction import way_back
from mirrorlab.train.stages.unpaired import check_unpaired, with_uncaptioned
from mirrorlab.training import distributed
from mirrorlab.training.job import Job, Phase, weighted
from mirrorlab.training.randomness import numpy_rng

STAGE = "discriminative"
COLLAPSE = 0.15  # of CIDEr-D. A smaller fall is the price of specific captions, so the latest weights stay.


def check_images(context: StageContext) -> None:
    if len(context.pairs("train")) < 2 * distributed.world_size():
        raise InputError("The discriminative stage tells images apart, so each process needs at least two.")
    if context.settings.discriminative.unpaired:
        check_unpaired(context)


def _images(context: StageContext) -> Callable[[Rows], Images]:
    """This process's part of these training images. The way back leads to the central square, as the GAN's does."""
    seen = context.features_for_captioner(context.components.trained("trunk"), "train")
    loss = way_back(context)

    def at(rows: Rows) -> Images:
        rows = rows[distributed.local_slice(len(rows))]
        return Images(seen.at(rows), partial(loss, rows))

    return at


def _references(train: Pairs, rows: Rows, each: int, rng: np.random.Generator) -> Text:
    """Of this process's images. No caption comes twice before all of its image's have come."""
    own = ([*filter(has_words, train.examples[row].captions)] for row in rows)
    captions = [choices[number] for choices in own for number in np.resize(rng.permutation(len(choices)), each)]
    text = Text.encode(captions, train.vocabulary, train.max_words, train.device)
    return text[distributed.local_slice(len(captions))]


def discriminative_job(context: StageContext) -> Job:
    settings = context.settings.discriminative
    train = context.pairs("train")
    text_encoder = context.components.trained("text_encoder")
    captioner = continued_captioner(context, DISCRIMINATIVE_CAPTIONER)
    assert isinstance(captioner, AutoregressiveCaptioner)
    starting = copy.deepcopy(captioner).eval().requires_grad_(False) if settings.kl else None
    wider = with_uncaptioned(context) if settings.unpaired else context
    pool = wider.pairs("train")  # the captioned images come first
    images_at = _images(wider)
    score = cider_reward(train) if settings.losses.get("policy") and settings.cider else None

    def cider(rows: Rows, captions: Sequence[Sequence[int]]) -> Sequence[float]:
        assert score is not None
        rows = rows[distributed.local_slice(len(rows))].repeat(settings.samples)
        return (np.array(score(np.minimum(rows, len(train) - 1), captions)) * (rows < len(train))).tolist()

    def context_at(step: int) -> DiscriminativeStep:
        rows = context.rows_at(STAGE, train, settings.batch, step)
        rng = numpy_rng(context.settings.seed, STAGE, "captions", step)
        references = _references(train, rows, settings.references, rng)
        captioned = described = images_at(rows)
        if settings.unpaired:
            rows = wider.rows_at(STAGE, pool, settings.batch, step)
            described = images_at(rows)
        return DiscriminativeStep(
            *(captioner, text_encoder, settings, captioned, references, described),
            *(partial(cider, rows), train.max_words, starting),
        )

    terms = weighted("discriminative.losses", settings.losses, discriminative.TERMS)
    phase = Phase("captioner", [DISCRIMINATIVE_CAPTIONER], terms, settings.optimiser)
    job = captioner_job(context, {DISCRIMINATIVE_CAPTIONER: captioner}, [phase], context_at, settings.batch)
    return replace(job, slack=COLLAPSE, patience=None)
