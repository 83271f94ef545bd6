"""Perplexity from a model's own likelihoods."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.eval.captions.statistics import SentenceStatistics, bootstrap, interval_of
from mirrorlab.eval.score import Score


def perplexity(
    nll: Sequence[float],
    tokens: Sequence[int],
    *,
    protocol: Mapping[str, Any] | None = None,
    intervals: bool = True,
    seed: int = 0,
) -> Score:
    """exp(total `nll` / total `tokens`), from each caption's summed negative log-likelihood in nats.

    Perplexities compare only under one vocabulary, so name it in `protocol`.
    """
    if len(nll) != len(tokens) or len(nll) == 0:
        raise InputError(f"Perplexity needs one token count per likelihood; got {len(tokens)} and {len(nll)}.")
    rows = np.column_stack([nll, tokens]).astype(np.float64)
    if not np.isfinite(rows).all() or (rows[:, 0] < 0).any() or (rows[:, 1] < 1).any():
        raise InputError("Perplexity needs finite negative log-likelihoods of 0 or more, and token counts from 1.")
    described = {"variant": "per token", "captions": len(rows), **(protocol or {})}
    statistics = SentenceStatistics(rows, lambda sums: np.exp(sums[..., 0] / sums[..., 1]), described)
    interval = interval_of(bootstrap({"": statistics}, seed)[""]) if intervals and len(rows) > 1 else None
    return Score(statistics.value(), described, interval)
