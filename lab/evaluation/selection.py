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
    by_name,
    caption_sets,
    computed_by,
    listed,
    run_metrics,
)
from mirrorlab.evaluation.small_judge import NAME as SMALL_JUDGE
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data

RUN_INPUTS = Input.STATISTICS | Input.REAL | Input.CAPTIONS
PARTS_SCORED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("oracle", "cycle"), ("generator", "captioner")),
    **dict.fromkeys(("variety", "copies"), ("generator",)),
    "retrieval": ("damsm",),
}


@dataclass(frozen=True)
class SelectedMetrics:
    images: Sequence[Request]
    captions: Sequence[str]
    of_run: Sequence[str]  # the scores that only a run can give: perplexity, the oracle's, the cycle's...

    @property
    def run_keys(self) -> set[str]:
        return {metric.key for metric in map(computed_by, self.of_run) if metric}

    def _needs(self) -> dict[str, tuple[str, ...]]:
        """The parts of a run that each metric scores."""
        needs: dict[str, tuple[str, ...]] = {request.metric.key: ("generator",) for request in self.images}
        needs |= dict.fromkeys(self.captions, ("captioner",))
        return needs | {key: PARTS_SCORED.get(key, ("captioner",)) for key in sorted(self.run_keys)}

    def parts(self) -> set[str]:
        return {part for needed in self._needs().values() for part in needed}

    def check_parts(self, held: Collection[str], second_captioner: bool) -> None:
        """The oracle takes whichever part the run holds, and the cycle may borrow another run's captioner."""
        for name, needed in self._needs().items():
            borrowed = ["captioner"] if name == "cycle" and second_captioner else []
            lacking = [part for part in needed if part not in (*held, *borrowed)]
            if lacking and name != "oracle":
                raise InputError(f"No {name}. It needs a {lacking[0]}, and this run has none.")

    def impossible(self, pipeline: Pipeline, data: Data) -> dict[str, str]:
        """The run's own metrics that this kind of run or data does not give, each with the reason."""
        return {key: reason for key in self.run_keys if (reason := _why_not(key, pipeline, data))}


def _why_not(key: str, pipeline: Pipeline, data: Data) -> str | None:
    if key == "oracle" and not data.is_scenes:
        return "It reads only the built-in scenes, and this data is not those."
    if key in ("variety", "copies") and pipeline.generator_conditioning.need:
        return "It is for generators that read nothing but a caption."
    if key == "self_retrieval" and pipeline.settings.needs:
        return "It is for runs without an extra input."
    if key == "cycle" and pipeline.generator_conditioning.edits:
        return "It is for generators that start from a caption, and this one edits images."
    if key == "dense_map" and not pipeline.captioner_conditioning.finds_regions:
        return "It is for captioners that describe regions."
    if key == "perplexity" and pipeline.captioner_conditioning.finds_regions:
        return "It is for captioners that describe a whole image."
    if key == "perplexity" and (reason := pipeline.components.built("captioner").no_likelihood):
        return f"It needs a likelihood from the captioner, but {reason}."
    return None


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
        elif metric in run_metrics():
            of_run.append(name)
        else:
            raise InputError(f"{FROM_EVALUATE} does not give {written}; it comes from {metric.group.source}.")
    if not (images or captions or of_run):
        raise InputError("--metrics names no metric.")
    return SelectedMetrics(images, captions, of_run)


def _known_names() -> list[str]:
    computed = [metric.key for metric in by_name().values() if isinstance(metric, ImageMetric | CaptionMetric)]
    return list(dict.fromkeys([*computed, *caption_sets(), *(metric.key for metric in run_metrics())]))
