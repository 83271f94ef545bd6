"""One loop over the metrics that apply to a run."""

from collections.abc import Callable, Collection, Sequence
from pkgutil import resolve_name
from typing import Any

from mirrorlab.eval.metric import RunMetric, run_metrics
from mirrorlab.eval.score import Score, Scores, stating
from mirrorlab.evaluation.samples import Samples
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data


def score_samples(
    samples: Samples, captions: bool, caption_metrics: Sequence[str], of_run: Collection[str] | None = None
) -> Scores:
    """Without `captions`, the run's captioner is not scored.

    `of_run` chooses among the metrics that only a run can give; by default all that apply are taken.
    """
    pipeline = samples.pipeline
    samples.named = of_run or ()
    run, snapshot = pipeline.components.run, pipeline.components.snapshot
    of_generator = snapshot.stated(run) if snapshot else {}
    has: dict[str, object] = {"generator": samples.scorer, "captioner": captions, "damsm": run.holds("damsm")}
    has["redescriber"] = captions or samples.second
    scores: dict[str, Score] = {}
    if samples.scorer:
        scores |= stating(samples.score_images(samples.scorer, samples.images, samples.repeated), of_generator)
    if captions and caption_metrics and not pipeline.captioning.conditioning.finds_regions:
        stated = {**samples.stated, "beam": pipeline.captioning.decoding().beam}
        scores |= stating(samples.score_said(samples.captions, caption_metrics), stated)
    for metric in run_metrics():
        by_default = metric.in_published_protocols or samples.protocol.dataset is None
        wanted = by_default if of_run is None else (metric.part_of or metric.key) in of_run
        if wanted and all(has[part] for part in metric.parts) and not why_not(metric, pipeline, samples.data):
            scores |= stating(_function(metric.function)(samples), of_generator if "generator" in metric.parts else {})
    return stating(scores, samples.flags)


def why_not(metric: RunMetric, pipeline: Pipeline, data: Data) -> str | None:
    """The reason for which this kind of run or data does not give it, if there is one."""
    return _function(metric.unless)(pipeline, data) if metric.unless else None


def _function(name: str) -> Callable[..., Any]:
    return resolve_name(f"mirrorlab.evaluation.metrics.{name}")
