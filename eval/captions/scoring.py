"""Scores of captions against references."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mirrorlab.corpus.errors import InputError
from mirrorlab.eval.captions.metrics import Resources, prepare
from mirrorlab.eval.captions.pairing import Pairs, pair_up
from mirrorlab.eval.captions.statistics import bootstrap, interval_of
from mirrorlab.eval.score import Score


def _scores(pairs: Pairs, metrics: Sequence[str] | None, intervals: bool, resources: Resources) -> dict[str, Score]:
    found = prepare(metrics, pairs.tokenizer, resources)(pairs)
    draws = bootstrap(found, 0) if intervals and len(pairs.ids) > 1 else {}
    return {
        name: Score(
            one.value(), {**one.protocol, **pairs.protocol}, interval_of(draws[name]) if name in draws else None
        )
        for name, one in found.items()
    }


def score_captions(
    candidates: Mapping[Any, str],
    references: Mapping[Any, Sequence[str]],
    metrics: Sequence[str] | None = None,
    *,
    intervals: bool = True,
    training: Iterable[str] | None = None,
) -> dict[str, Score]:
    return _scores(pair_up(candidates, references, None), metrics, intervals, Resources(training=training))


def score_references(
    references: Mapping[Any, Sequence[str]], metrics: Sequence[str] | None = None, *, intervals: bool = True
) -> dict[str, Score]:
    pairs = pair_up(dict.fromkeys(references, ""), references, None).held_out()
    if pairs is None:
        raise InputError("People's captions can be scored only where a picture has two or more.")
    return _scores(pairs, metrics, intervals, Resources())
