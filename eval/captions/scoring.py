"""Scores of captions against references: of a system, of people, of each image, and of one system against another.

Ids are compared as text, so 41 and "41" match. References of images without a candidate are not used.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.eval.captions.frequencies import DocumentFrequencies, frequencies_of
from mirrorlab.eval.captions.pairing import PairedCaptions, by_text_id, pair_up
from mirrorlab.eval.captions.resources import Resources
from mirrorlab.eval.captions.scorer import CaptionScorer
from mirrorlab.eval.captions.statistics import SentenceStatistics, bootstrap, interval_of, randomisation_test
from mirrorlab.eval.score import Score

Candidates = Mapping[Any, str]
References = Mapping[Any, Sequence[str]]


class Options(TypedDict, total=False):
    tokenizer: str | None  # ptb, words, characters, jieba or spaces; by default chosen from the references' language
    keep_markup: bool  # whether decoder markers, such as <start>, count as words; by default they do not
    frequencies: DocumentFrequencies | str | Path | None  # CIDEr's weights; by default from the scored references
    training: Iterable[str] | None  # the training captions, for `novel`
    meteor_data: str | Path | None  # by default pycocoevalcap's
    spice_jar: str | Path | None  # by default pycocoevalcap's


@dataclass(frozen=True)
class Difference:
    """The first system's score less the second's, its 95% interval, and the two-sided p-value of a paired test."""

    value: float
    interval: tuple[float, float]
    p_value: float


def _paired(
    candidates: Candidates, references: References | None, options: Options
) -> tuple[PairedCaptions, Resources]:
    given: dict[str, Any] = dict(options)
    tokenizer = given.pop("tokenizer", None)
    keep_markup = given.pop("keep_markup", False)
    if isinstance(given.get("frequencies"), str | Path):
        given["frequencies"] = DocumentFrequencies.load(given["frequencies"])
    resources = Resources(**given)
    if tokenizer is None and resources.frequencies is not None:
        tokenizer = resources.frequencies.tokenizer
    return pair_up(candidates, references, tokenizer, keep_markup), resources


class Scoring:
    """One system's statistics, computed once for all that follows from them."""

    def __init__(self, pairs: PairedCaptions, resources: Resources, metrics: Sequence[str] | None) -> None:
        self._pairs = pairs
        self._scorer = CaptionScorer(metrics, pairs, resources)

    @classmethod
    def of(
        cls, candidates: Candidates, references: References | None, metrics: Sequence[str] | None, options: Options
    ) -> "Scoring":
        return cls(*_paired(candidates, references, options), metrics)

    @cached_property
    def _found(self) -> dict[str, SentenceStatistics]:
        return self._scorer(self._pairs)

    def scores(self, intervals: bool, people: bool, seed: int) -> dict[str, Score]:
        found = self._found
        held_out = self._pairs.held_out() if people else None
        if people and held_out is None:
            log.warning("--people (people) has no effect: no image has two references.")
        real = {name: one.value() for name, one in self._scorer(held_out).items()} if held_out else {}
        draws = bootstrap(found, seed) if intervals and len(self._pairs.ids) > 1 else {}
        bounds = {name: interval_of(values) for name, values in draws.items()}
        return {
            name: Score(one.value(), {**one.protocol, **self._pairs.protocol}, bounds.get(name), real.get(name))
            for name, one in found.items()
        }

    def by_group(self, groups: Mapping[str, str], seed: int) -> dict[str, Score]:
        """Each score on each group's images, as METRIC/GROUP. CIDEr keeps the weights of the whole set."""
        if lacking := [name for name in self._pairs.ids if name not in groups]:
            raise InputError(f"{len(lacking)} of the scored images have no domain: {some_quoted(lacking)}.")
        scores = {}
        for group in sorted({groups[name] for name in self._pairs.ids}):
            rows = [row for row, name in enumerate(self._pairs.ids) if groups[name] == group]
            part = {name: one.of(rows) for name, one in self._found.items() if one.additive}
            draws = bootstrap(part, seed) if len(rows) > 1 else {}
            stated = {"domain": group, "domain_pictures": len(rows)}
            for name, one in part.items():
                interval = interval_of(draws[name]) if len(draws.get(name, ())) else None
                scores[f"{name}/{group}"] = Score(
                    one.value(), {**one.protocol, **self._pairs.protocol, **stated}, interval
                )
        return scores

    def each(self, ids: Collection[Any]) -> dict[str, dict[Any, float]]:
        scores = {}
        for name, statistics in self._found.items():
            if statistics.additive:
                values = dict(zip(self._pairs.ids, statistics.per_picture().tolist(), strict=True))
                scores[name] = {own: values[str(own)] for own in ids if not math.isnan(values[str(own)])}
        return scores

    def against(self, other: Candidates, seed: int) -> dict[str, Difference]:
        if unshared := sorted(by_text_id(other, "candidates").keys() ^ set(self._pairs.ids)):
            raise InputError(
                f"A paired test needs the same images from both systems; one lacks {some_quoted(unshared)}."
            )
        rival = replace(pair_up(other, None, self._pairs.tokenizer, self._pairs.keep_markup), groups=self._pairs.groups)
        ours = self._found
        theirs = self._scorer(rival)
        # One seed: the same images.
        our_draws = bootstrap(ours, seed)
        their_draws = bootstrap(theirs, seed)
        return {
            name: Difference(
                ours[name].value() - theirs[name].value(),
                interval_of(our_draws[name] - their_draws[name]),
                randomisation_test(ours[name], theirs[name], seed),
            )
            for name in our_draws
            if name in their_draws
        }


def score_captions(
    candidates: Candidates,
    references: References | None,
    metrics: Sequence[str] | None = None,
    *,
    intervals: bool = True,
    people: bool = False,
    seed: int = 0,
    **options: Unpack[Options],
) -> dict[str, Score]:
    """Score captions on the COCO toolkit's scale.

    Args:
        candidates: One caption for each image's id.
        references: Several captions for each image's id. With None, only the diversity metrics apply.
        metrics: The metrics' names. By default they are BLEU-1 to 4, METEOR, ROUGE-L, CIDEr and CIDEr-D.
        intervals: Compute bootstrap intervals.
        people: Set each score's `real` to what `score_references` gives on the same images.
        seed: The seed of the intervals.
        options: Further options, such as `tokenizer` and `keep_markup`.
    """
    return Scoring.of(candidates, references, metrics, options).scores(intervals, people, seed)


def score_references(
    references: References,
    metrics: Sequence[str] | None = None,
    *,
    intervals: bool = True,
    seed: int = 0,
    **options: Unpack[Options],
) -> dict[str, Score]:
    """What people score: one caption of each image against the image's others."""
    whole, resources = _paired(dict.fromkeys(references, ""), references, options)
    pairs = whole.held_out()
    if pairs is None:
        raise InputError("People's captions can be scored only where an image has two or more.")
    return Scoring(pairs, resources, metrics).scores(intervals, people=False, seed=seed)


def score_each(
    candidates: Candidates,
    references: References | None,
    metrics: Sequence[str] | None = None,
    **options: Unpack[Options],
) -> dict[str, dict[Any, float]]:
    """Each metric's score of each image, under the candidates' own ids.

    An image is absent from a breakdown that does not apply to it. The corpus BLEU and METEOR are not these means.
    """
    return Scoring.of(candidates, references, metrics, options).each(candidates)


def compare_captions(
    first: Candidates,
    second: Candidates,
    references: References | None,
    metrics: Sequence[str] | None = None,
    *,
    seed: int = 0,
    **options: Unpack[Options],
) -> dict[str, Difference]:
    """Two systems on the same images: a paired bootstrap interval and an approximate randomisation test."""
    return Scoring.of(first, references, metrics, options).against(second, seed)


def document_frequencies(
    references: References, tokenizer: str | None = None, keep_markup: bool = False
) -> DocumentFrequencies:
    """CIDEr's n-gram weights from these references, to save and to score other captions with."""
    pairs = pair_up(dict.fromkeys(references, ""), references, tokenizer, keep_markup)
    return frequencies_of(pairs.grams, pairs.tokenizer)
