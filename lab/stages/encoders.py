"""The shared encoders learn to match pictures with captions (DAMSM)."""

import numpy as np

from mirrorlab.corpus.batches import Batch
from mirrorlab.shared_encoders.damsm import TERMS, MatchingStep
from mirrorlab.stages.bench import Bench
from mirrorlab.training.job import Components, Job, Phase, weighted
from mirrorlab.training.randomness import steps_per_epoch


def encoders_job(bench: Bench) -> Job:
    settings, train = bench.settings.encoders, bench.pairs("train")
    components = {name: bench.components.to_train(name) for name in ("text_encoder", "trunk", "damsm")}
    frozen_trunk = not list(components["trunk"].parameters())
    cached = {split: bench.features(components["trunk"], split) for split in ("train", "val") if frozen_trunk}
    terms = weighted("encoders.losses", settings.losses, TERMS)

    def match(networks: Components, batch: Batch, split: str) -> MatchingStep:
        image = cached[split](batch) if frozen_trunk else networks["trunk"](batch.pictures)
        return MatchingStep(networks["damsm"], image, networks["text_encoder"](batch.text), batch.alike)

    def validate(networks: Components) -> dict[str, float]:
        steps = [match(networks, batch, "val") for batch in bench.validation_batches()]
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
