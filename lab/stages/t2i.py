"""The generator learns against its discriminator, and from the frozen encoders and captioner."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from mirrorlab.corpus.batches import Pairs, to_pixels
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.scenes.faithfulness import judge_pictures
from mirrorlab.corpus.vocabulary import detokenize
from mirrorlab.runs.data import decode
from mirrorlab.settings import RunSettings
from mirrorlab.stages.bench import Bench
from mirrorlab.t2i.generator import measure_statistics
from mirrorlab.t2i.kinds import GENERATORS
from mirrorlab.t2i.objectives import DISCRIMINATOR_TERMS, GENERATOR_TERMS
from mirrorlab.t2i.step import GanStep, Networks
from mirrorlab.training.job import Components, Job, Phase, weighted
from mirrorlab.training.randomness import steps_per_epoch

STATISTICS_BATCHES = 16
COLLAPSE = math.log(8)  # in healthy runs the gap varies up to threefold between validations


def redescribes(settings: RunSettings) -> bool:
    return settings.t2i.generator.losses.get("redescription", 0) > 0


def _training_pairs(bench: Bench) -> Pairs:
    """Decoded larger than the run's size, if random crops are to be cut from them."""
    pairs, size = bench.pairs("train"), round(bench.settings.size * bench.settings.t2i.augment.crop)
    if size == bench.settings.size:
        return pairs
    larger = decode(replace(bench.data.corpus, splits={"train": pairs.examples}, problems=()), size, bench.quiet)
    if larger.corpus.problems:
        raise InputError(f"A picture changed during the run: {larger.corpus.problems[0]}")
    return replace(pairs, pixels=larger.pictures["train"])


def _validate(bench: Bench, networks: Networks) -> dict[str, float]:
    """Curves to watch. The trunk and DAMSM take part in training, so neither figure is a score.

    Closeness is minus the log of the squared gap between the mean trunk features of generated and real pictures.
    """
    gaps, hits, pictures = [], [], []
    captions: list[str] = []
    for batch in bench.validation_batches():
        text = networks.text_encoder(batch.text)
        generated = networks.generator.sample(text).pictures[-1]
        image = networks.trunk(generated)
        gaps.append(image.pooled - networks.trunk(batch.pictures).pooled)
        scores = networks.damsm.sentence_scores(image, text).masked_fill(batch.alike, -torch.inf)
        hits += (scores.argmax(dim=1).cpu() == torch.arange(len(scores))).tolist()
        pictures.append(to_pixels(generated))
        captions += map(detokenize, batch.text.words)
    gap = torch.cat(gaps).mean(dim=0).square().mean().item()
    figures = {"closeness": -math.log(max(gap, 1e-12)), "damsm_accuracy": fmean(hits)}
    if bench.data.is_scenes:
        verdicts = judge_pictures(np.concatenate(pictures), captions)
        figures |= {f"oracle_{name}": fmean(verdicts[name]) for name in ("one_object", "objects") if name in verdicts}
    return figures


def gan_job(stage: str, generator: str, discriminator: str, batch_size: int, bench: Bench) -> Job:
    """`generator` and `discriminator` name the components that this stage trains."""
    settings, train, components = bench.settings.t2i, _training_pairs(bench), bench.components
    if generator == "generator" and GENERATORS[settings.generator.kind].sketcher:
        components.trained("sketcher")
    networks = Networks(
        components.to_train(generator),
        components.to_train(discriminator),
        components.trained("text_encoder"),
        components.trained("trunk"),
        components.trained("damsm"),
        components.trained("captioner") if redescribes(bench.settings) else None,
    )
    judging = weighted("t2i.discriminator.losses", settings.discriminator.losses, DISCRIMINATOR_TERMS)
    pleasing = weighted("t2i.generator.losses", settings.generator.losses, GENERATOR_TERMS)

    def settle(averaged: Components) -> None:
        batches = (bench.batch_at("statistics", train, batch_size, n) for n in range(STATISTICS_BATCHES))
        measure_statistics(averaged[generator], (networks.text_encoder(batch.text) for batch in batches))

    return Job(
        {generator: networks.generator, discriminator: networks.discriminator},
        [
            Phase("discriminator", [discriminator], judging, settings.discriminator.optimiser),
            Phase("generator", [generator], pleasing, settings.generator.optimiser),
        ],
        lambda step: GanStep(networks, settings, bench.settings.size, bench.batch_at(stage, train, batch_size, step)),
        steps_per_epoch(len(train), batch_size),
        averaged=[generator],
        validate=lambda averaged: _validate(bench, replace(networks, generator=averaged[generator])),
        settle=settle,
        keep_highest="closeness",
        slack=COLLAPSE,
    )
