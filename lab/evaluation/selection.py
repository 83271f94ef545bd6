"""The metrics that `evaluate --metrics` names, sorted by what computes them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.eval.images.selection import DAMSM, Request, parse_request, why_impossible
from mirrorlab.eval.metric import (
    FROM_EVALUATE,
    CaptionMetric,
    ImageMetric,
    Input,
    Names,
    RunMetric,
    by_name,
    caption_sets,
    computed_by,
    listed,
    run_metrics,
)
from mirrorlab.evaluation.evaluator import why_not
from mirrorlab.evaluation.small_judge import NAME as SMALL_JUDGE
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data

RUN_INPUTS = Input.STATISTICS | Input.REAL | Input.CAPTIONS


@dataclass(frozen=True)
class SelectedMetrics:
    images: Sequence[Request]
    captions: Sequence[str]
    of_run: Sequence[str]  # the scores that only a run can give: perplexity, the oracle's, the cycle's...

    @property
    def run_keys(self) -> set[str]:
        return {metric.key for metric in map(computed_by, self.of_run) if metric}

    def _run_metrics(self) -> list[RunMetric]:
        return [metric for metric in run_metrics() if (metric.part_of or metric.key) in self.run_keys]

    def _needs(self) -> dict[str, tuple[str, ...]]:
        """The parts of a run that each metric scores."""
        needs: dict[str, tuple[str, ...]] = {request.metric.key: ("generator",) for request in self.images}
        needs |= dict.fromkeys(self.captions, ("captioner",))
        return needs | {metric.key: metric.parts for metric in self._run_metrics()}

    def parts(self) -> set[str]:
        return {part.replace("redescriber", "captioner") for needed in self._needs().values() for part in needed}

    def check_parts(self, held: Collection[str], second_captioner: bool) -> None:
        """The oracle takes whichever part the run holds, and the cycle may borrow another run's captioner."""
        has = {*held, "redescriber"} if second_captioner or "captioner" in held else {*held}
        for name, needed in self._needs().items():
            if (lacking := [part for part in needed if part not in has]) and not name.startswith("oracle"):
                raise InputError(
                    f"No {name}. It needs a {lacking[0].replace('redescriber', 'captioner')}, and this run has none."
                )

    def impossible(self, pipeline: Pipeline, data: Data) -> dict[str, str]:
        """The run's own metrics that this kind of run or data does not give, each with the reason."""
        return {one.key: reason for one in self._run_metrics() if (reason := why_not(one, pipeline, data))}


def select_metrics(names: Names) -> SelectedMetrics:
    images = []
    captions = []
    of_run = []
    for written in listed(names):
        name = written.replace("-", "_")
        metric = computed_by(name)
        if request := parse_request(name, (SMALL_JUDGE, DAMSM)):
            if error := why_impossible(request.metric, RUN_INPUTS):
                raise InputError(f"No {written}. {error}")
            images.append(request)
        elif name in caption_sets() or isinstance(by_name().get(name), CaptionMetric):
            captions.append(name)
        elif metric is None or isinstance(metric, ImageMetric | CaptionMetric):
            raise unknown("metric", written, _known_names())
        elif isinstance(metric, RunMetric):
            of_run.append(name)
        else:
            raise InputError(f"{FROM_EVALUATE} does not give {written}; it comes from {metric.group.source}.")
    if not (images or captions or of_run):
        raise InputError("--metrics names no metric.")
    return SelectedMetrics(images, captions, of_run)


def _known_names() -> list[str]:
    computed = [metric.key for metric in by_name().values() if isinstance(metric, ImageMetric | CaptionMetric)]
    return list(
        dict.fromkeys([*computed, *caption_sets(), *(metric.key for metric in run_metrics() if not metric.part_of)])
    )
