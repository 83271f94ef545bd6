"""The cycle's measures of a run, on held-out data and under an independent captioner."""

from collections.abc import Callable

import numpy as np

from mirrorlab.common.errors import log
from mirrorlab.evaluation.cycles.cheating import cheating
from mirrorlab.evaluation.cycles.context import ORACLE, CycleContext, CycleResults
from mirrorlab.evaluation.cycles.drift import drift
from mirrorlab.evaluation.cycles.options import CycleOptions
from mirrorlab.evaluation.cycles.swaps import swaps
from mirrorlab.inference.interpolation import interpolation
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data

FRAMES = 8
PATHS = 32


def best_of(context: CycleContext) -> CycleResults:
    """The run's own captioner picks; others judge the pick against the first try."""
    tries = context.options.best_of
    pipelines = (context.pipeline.with_sampling(best_of=count) for count in (1, tries))
    first, best = (pipeline.generation.for_scoring(context.texts, context.keys) for pipeline in pipelines)
    fall = context.independent.nll(first, context.texts) - context.independent.nll(best, context.texts)
    what = f"fall of the re-description loss, from one try to the best of {tries}"
    found = CycleResults({"best_of_gain": context.score(fall, what, context.independent_protocol)})
    if context.is_scenes:
        what = f"rise of the percent of images with just the named objects, from one try to the best of {tries}"
        rise = context.oracle_accuracy(best) - context.oracle_accuracy(first)
        found.scores["best_of_gain_objects"] = context.score(rise, what, ORACLE)
    return found


def smoothness(context: CycleContext) -> CycleResults:
    prompts = context.pipeline.prompts.clean(context.texts, warn=False)
    keys = context.keys
    found = CycleResults()
    pairs = [(row, row - 1) for row in range(min(PATHS, len(prompts)))]
    ends = {
        "captions": [([prompts[a], prompts[b]], [keys[a]] * 2) for a, b in pairs],
        "noises": [([prompts[a]] * 2, [keys[a], keys[b]]) for a, b in pairs],
    }
    for between, paths in ends.items():
        frames = (interpolation(context.pipeline, *path, FRAMES) for path in paths)
        vectors = np.stack([context.independent.vectors(images) for images in frames])
        steps = np.linalg.norm(np.diff(vectors, axis=1), axis=2)
        if len(moving := steps[steps.sum(axis=1) > 1e-6]):
            what = f"percent of the path between two {between} that the longest of its {FRAMES - 1} steps takes"
            jumps = 100 * moving.max(axis=1) / moving.sum(axis=1)
            found.scores[f"interpolation_jump_{between}"] = context.score(jumps, what, context.independent_protocol)
    return found


MEASURE_FUNCTIONS: dict[str, Callable[[CycleContext], CycleResults]] = {
    "cheating": cheating,
    "drift": drift,
    "swaps": swaps,
    "best_of": best_of,
    "interpolation": smoothness,
}
NEED_LIKELIHOOD = frozenset({"cheating", "best_of"})


def measure(pipeline: Pipeline, judge: Pipeline, data: Data, options: CycleOptions) -> CycleResults:
    context = CycleContext(pipeline, judge, data, options)
    found = CycleResults()
    if context.independent_protocol["judge_in_training"]:
        log.warning("The judge sees through a backbone that served training, so it is not independent.")
    for name in dict.fromkeys(options.measures):
        if name in NEED_LIKELIHOOD and (reason := context.own.captioner.no_likelihood):
            log.warning("The measure %s is left out, because of the run's captioner: %s.", name, reason)
            continue
        part = MEASURE_FUNCTIONS[name](context)
        found.scores |= part.scores
        found.drift |= part.drift
    return found
