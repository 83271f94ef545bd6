"""The cycle's measures of a run, on held-out data and under an independent captioner."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np

from mirrorlab.corpus.errors import log
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.cycles.cheating import cheating
from mirrorlab.cycles.drawing import best_images, interpolation
from mirrorlab.cycles.drift import drift
from mirrorlab.cycles.held_out import load_with
from mirrorlab.cycles.options import CycleOptions
from mirrorlab.cycles.swaps import swaps
from mirrorlab.cycles.trial import ORACLE, Findings, Trial
from mirrorlab.pipeline import Pipeline, open_pipeline
from mirrorlab.runs.data import Data, data_of

FRAMES = 8
PATHS = 32


def best_of(trial: Trial) -> Findings:
    """The run's own captioner picks; others judge the pick against the first try."""
    tries = trial.options.best_of
    prompts = trial.pipeline.clean_prompts(trial.texts, warn=False)
    best = list(best_images(trial.pipeline, prompts, trial.keys, tries, exact=False))
    fall = trial.judge.nll(trial.generated, trial.texts) - trial.judge.nll(best, trial.texts)
    what = f"fall of the re-description loss, from one try to the best of {tries}"
    found = Findings({"best_of_gain": trial.score(fall, what, trial.by_judge)})
    if trial.is_scenes:
        what = f"rise of the percent of pictures with just the named objects, from one try to the best of {tries}"
        found.scores["best_of_gain_objects"] = trial.score(
            trial.right(best) - trial.right(trial.generated), what, ORACLE
        )
    return found


def smoothness(trial: Trial) -> Findings:
    prompts = trial.pipeline.clean_prompts(trial.texts, warn=False)
    keys = trial.keys
    found = Findings()
    pairs = [(row, row - 1) for row in range(min(PATHS, len(prompts)))]
    ends = {
        "captions": [([prompts[a], prompts[b]], [keys[a]] * 2) for a, b in pairs],
        "noises": [([prompts[a]] * 2, [keys[a], keys[b]]) for a, b in pairs],
    }
    for between, paths in ends.items():
        vectors = np.stack([trial.judge.vectors(interpolation(trial.pipeline, *path, FRAMES)) for path in paths])
        steps = np.linalg.norm(np.diff(vectors, axis=1), axis=2)
        if len(moving := steps[steps.sum(axis=1) > 1e-6]):
            what = f"percent of the path between two {between} that the longest of its {FRAMES - 1} steps takes"
            jumps = 100 * moving.max(axis=1) / moving.sum(axis=1)
            found.scores[f"interpolation_jump_{between}"] = trial.score(jumps, what, trial.by_judge)
    return found


TAKERS: dict[str, Callable[[Trial], Findings]] = {
    "cheating": cheating,
    "drift": drift,
    "swaps": swaps,
    "best_of": best_of,
    "interpolation": smoothness,
}
NEED_LIKELIHOOD = frozenset({"cheating", "best_of"})


def measure(pipeline: Pipeline, judge: Pipeline, data: Data, options: CycleOptions) -> Findings:
    trial = Trial(pipeline, judge, data, options)
    found = Findings()
    if trial.by_judge["judge_in_training"]:
        log.warning("The judge sees through a backbone that served training, so it is not independent.")
    for name in dict.fromkeys(options.measures):
        if name in NEED_LIKELIHOOD and (reason := trial.own.captioner.no_likelihood):
            log.warning("The measure %s is left out, because of the run's captioner: %s.", name, reason)
            continue
        part = TAKERS[name](trial)
        found.scores |= part.scores
        found.drift |= part.drift
    return found


def probe(
    run: str | PathLike[str],
    judge: str | PathLike[str],
    data: Path | None,
    options: CycleOptions,
    device: str | None,
    reading: ReadOptions | None = None,
) -> Findings:
    """`measure`, from folders."""
    pipeline = open_pipeline(run, device)
    second = open_pipeline(judge, device)
    pipeline.components.trained("generator")
    second.components.trained("captioner")
    return measure(
        pipeline, second, load_with(data_of(pipeline.components.run, data), pipeline.settings, reading), options
    )
