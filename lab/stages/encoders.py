"""The shared encoders learn to match pictures with captions (DAMSM)."""

from dataclasses import replace

import numpy as np

from mirrorlab.corpus.batches import Batch, Pairs
from mirrorlab.corpus.extras.types import NONE
from mirrorlab.shared_encoders.damsm import TERMS, MatchingStep
from mirrorlab.stages.context import VALIDATION_PICTURES, Bench
from mirrorlab.t2i import augment
from mirrorlab.training.job import Components, Job, Phase, weighted
from mirrorlab.training.randomness import steps_per_epoch


def _with_all_sentences(pairs: Pairs) -> Pairs:
    """A dialog or a story describes its picture as a caption does."""
    if not any(example.extras.sentences() for example in pairs.examples):
        return pairs
    told = [replace(one, captions=(*one.captions, *one.extras.sentences()), extras=NONE) for one in pairs.examples]
    return replace(pairs, examples=told)


def _training_pairs(bench: Bench) -> Pairs:
    pairs, crop = _with_all_sentences(bench.pairs("train")), bench.settings.encoders.crop
    return bench.with_random_crops(pairs, crop) if crop > 1 else pairs


def check_crops(bench: Bench) -> None:
    _training_pairs(bench)


def encoders_job(bench: Bench) -> Job:
    settings, train, val = bench.settings.encoders, _training_pairs(bench), _with_all_sentences(bench.pairs("val"))
    components = {name: bench.components.to_train(name) for name in ("text_encoder", "trunk", "damsm")}
    terms = weighted("encoders.losses", settings.losses, TERMS)
    trunk, cached = components["trunk"], {}
    if trunk.frozen:
        cached["val"] = bench.features(trunk, "val", val.spread(VALIDATION_PICTURES))
    if trunk.frozen and not settings.augments:
        cached["train"] = bench.features(trunk, "train")
        train = train.without_pictures()

    def match(networks: Components, batch: Batch, split: str) -> MatchingStep:
        pictures = batch.pictures
        if split == "train" and settings.flip:
            pictures = augment.flip(pictures, batch.text)
        image = cached[split](batch) if split in cached else networks["trunk"](pictures)
        return MatchingStep(networks["damsm"], image, networks["text_encoder"](batch.text), batch.alike)

    def validate(networks: Components) -> dict[str, float]:
        steps = [match(networks, batch, "val") for batch in bench.validation_batches(val)]
        losses = [sum(weight * term(step).item() for weight, term in terms.values()) for step in steps]
        return {"log_likelihood": -float(np.average(losses, weights=[len(step.alike) for step in steps]))}

    return Job(
        components,
        [Phase("encoders", list(components), terms, settings.optimiser)],
        lambda step: match(components, bench.batch_at("encoders", train, settings.batch, step), "train"),
        steps_per_epoch(len(train), settings.batch),
        averaged=list(components),
        validate=validate,
        keep_highest="log_likelihood",
    )
