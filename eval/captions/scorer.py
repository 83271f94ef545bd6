"""Computes caption metrics by name. All are made ready before any is computed, so what is missing is said at once."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial

from mirrorlab.common.errors import InputError, log, unknown
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.resources import Resources
from mirrorlab.eval.captions.statistics import SentenceStatistics
from mirrorlab.eval.metric import CaptionMetric, by_name, caption_metrics, caption_sets, listed, own_caption_metrics

Compute = Callable[[PairedCaptions], SentenceStatistics | dict[str, SentenceStatistics]]


def choose_metrics(asked: Sequence[str], has_training: bool) -> list[CaptionMetric]:
    """Sets spelled out and repeats dropped. `ROUGE-L` is `rouge_l`. A set holds `novel` only where it can work."""
    sets = caption_sets()
    chosen: list[CaptionMetric] = []
    for written in listed(asked):
        name = written.replace("-", "_")
        metric = by_name().get(name)
        if name in sets:
            chosen += [member for member in sets[name] if has_training or "training" not in member.resources]
        elif isinstance(metric, CaptionMetric):
            chosen.append(metric)
        else:
            raise unknown("caption metric", written, [*(known.key for known in caption_metrics()), *sets])
    if not chosen:
        raise InputError("No caption metric was named.")
    return list(dict.fromkeys(chosen))


def _prepare(metric: CaptionMetric, pairs: PairedCaptions, resources: Resources) -> Compute:
    if metric.needs_references and not pairs.groups[0]:
        raise InputError(f"{metric.key} needs references.")
    if metric.english_only and not pairs.is_english:
        raise InputError(f"{metric.key} is for English captions only.")
    prepared = metric.load(metric.prepare)(pairs, resources) if metric.prepare else {}
    return partial(metric.load(), **metric.arguments, **prepared)


def _warn_of_unused(resources: Resources, chosen: Sequence[CaptionMetric]) -> None:
    for name in (field.name for field in fields(resources)):
        if getattr(resources, name) is not None and not any(name in metric.resources for metric in chosen):
            users = " or ".join(metric.key for metric in caption_metrics() if name in metric.resources)
            log.warning("--%s (%s) has no effect without the metric %s.", name.replace("_", "-"), name, users)


class CaptionScorer:
    """The metrics asked for. One that cannot run is left out with a warning, unless it is the last one left."""

    def __init__(self, asked: Sequence[str] | None, pairs: PairedCaptions, resources: Resources) -> None:
        if (saved := resources.frequencies) and saved.tokenizer != pairs.tokenizer:
            raise InputError(f"The frequencies were counted on {saved.tokenizer} tokens, not {pairs.tokenizer}.")
        has_training = resources.training is not None
        if asked is None:
            asked = ["coco", *own_caption_metrics()] if pairs.groups[0] else ["diversity"]
            asked += [metric.key for metric in caption_metrics() if has_training and "training" in metric.resources]
        self.metrics = choose_metrics(asked, has_training)
        _warn_of_unused(resources, self.metrics)
        self._computes: dict[CaptionMetric, Compute] = {}
        for metric in list(self.metrics):
            try:
                self._computes[metric] = _prepare(metric, pairs, resources)
            except InputError as error:
                self._leave_out(metric, error)

    def _leave_out(self, metric: CaptionMetric, error: InputError) -> None:
        self.metrics.remove(metric)
        if not self.metrics:
            raise error
        log.warning("Leaving out %s. %s", metric.key, error)

    def __call__(self, pairs: PairedCaptions) -> dict[str, SentenceStatistics]:
        """One metric may give several scores, and may name them otherwise than it was asked for."""
        found: dict[str, SentenceStatistics] = {}
        for metric in list(self.metrics):
            try:
                statistics = self._computes[metric](pairs)
            except InputError as error:
                self._leave_out(metric, error)
            else:
                found |= statistics if isinstance(statistics, dict) else {metric.key: statistics}
        return found
