"""The shared encoders learn to match images with captions (DAMSM)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mirrorlab.common.errors import log
from mirrorlab.corpus.batches import Batch, Pairs
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import NONE
from mirrorlab.runs.context import VALIDATION_IMAGES, StageContext
from mirrorlab.shared_encoders.damsm import TERMS, MatchingStep
from mirrorlab.t2i import augment
from mirrorlab.training.job import Components, Job, Phase, weighted
from mirrorlab.training.randomness import steps_per_epoch


def _with_all_sentences(pairs: Pairs) -> Pairs:
    """A dialog or a story describes its image as a caption does."""
    if not any(example.extras.sentences() for example in pairs.examples):
        return pairs
    told = [replace(one, captions=(*one.captions, *one.extras.sentences()), extras=NONE) for one in pairs.examples]
    return replace(pairs, examples=told)


def _training_pairs(context: StageContext) -> Pairs:
    pairs = _with_all_sentences(context.pairs("train"))
    crop = context.settings.encoders.crop
    return context.with_random_crops(pairs, round(context.settings.size * crop)) if crop > 1 else pairs


def has_negatives(examples: Sequence[Example]) -> bool:
    """Whether the texts tell any two of the images apart."""
    texts = (text for example in examples for text in (*example.captions, *example.extras.sentences()))
    first = next(texts)
    return any(text != first for text in texts)


def check_pairs(context: StageContext) -> None:
    if not context.settings.encoders.frozen:
        context.components.built("text_encoder").prepare()  # whatever it cannot load fails now
    if not (context.settings.uses_clip or has_negatives(_training_pairs(context).examples)):
        log.info("All training images have one and the same caption, so no network can learn what its words mean.")


def encoders_job(context: StageContext) -> Job:
    settings = context.settings.encoders
    train = _training_pairs(context)
    val = _with_all_sentences(context.pairs("val"))
    components = {name: context.components.to_train(name) for name in settings.components}
    components["text_encoder"].prepare()
    terms = weighted("encoders.losses", settings.losses, TERMS)
    validated = [terms[name] for name in ("sentence", "words", "autoencoder") if name in terms] or [
        (1.0, TERMS["sentence"])
    ]
    backbone = context.components.built("trunk")
    cached = {}
    if backbone.frozen:
        cached["val"] = context.features(backbone, "val", val.spread(VALIDATION_IMAGES))
    if backbone.frozen and not settings.augments:
        cached["train"] = context.features(backbone, "train")
        train = train.without_images()

    def match(networks: Components, batch: Batch, split: str) -> MatchingStep:
        images = batch.images
        if split == "train" and settings.flip:
            images = augment.flip(images, batch.text)
        image = cached[split](batch) if split in cached else networks["trunk"](images)
        text = networks["text_encoder"](batch.text)
        rewritten = partial(networks["text_decoder"], text.sentence, batch.text) if "autoencoder" in terms else None
        return MatchingStep(networks["damsm"], image, text, batch.alike, rewritten)

    def context_at(step: int) -> MatchingStep:
        if "train" in cached:
            cached["train"].prefetch(context.next_rows("encoders", train, settings.batch, step))
        return match(components, context.batch_at("encoders", train, settings.batch, step), "train")

    def validate(networks: Components) -> dict[str, float]:
        steps = [match(networks, batch, "val") for batch in context.validation_batches(val)]
        losses = [sum(weight * term(step).item() for weight, term in validated) for step in steps]
        return {"log_likelihood": -float(np.average(losses, weights=[len(step.alike) for step in steps]))}

    return Job(
        components,
        [Phase("encoders", list(components), terms, settings.optimiser)],
        context_at,
        steps_per_epoch(len(train), settings.batch),
        ema=list(components),
        validate=validate,
        keep_highest="log_likelihood" if context.can_compare else None,
    )
