"""What overlap scores hide: copied captions, a small vocabulary, and sentences that stop mid-phrase."""

from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from mirrorlab.eval.captions.ngrams import Tokens
from mirrorlab.eval.captions.statistics import SentenceStatistics, mean_of

_DANGLING = frozenset(
    ["a", "an", "the", "and", "or", "of", "with", "in", "on", "at", "to", "for", "from", "is", "are", "its", "their"]
)


def _first_seen(groups: Iterable[Iterable[Hashable]]) -> np.ndarray:
    """[N] how many items each image adds to those of the images before it."""
    seen: set[Hashable] = set()
    sizes = [0]
    for group in groups:
        seen.update(group)
        sizes.append(len(seen))
    return np.diff(sizes)


def vocabulary(candidates: Sequence[Tokens]) -> SentenceStatistics:
    rows = _first_seen(candidates)[:, None]
    return SentenceStatistics(rows, lambda sums: sums[..., 0], {"variant": "distinct tokens used"}, additive=False)


def distinct(candidates: Sequence[Tokens]) -> SentenceStatistics:
    rows = _first_seen([tuple(candidate)] for candidate in candidates)[:, None] / len(candidates)
    return SentenceStatistics(
        rows, lambda sums: sums[..., 0], {"variant": "distinct captions per picture"}, additive=False
    )


def novel(candidates: Sequence[Tokens], training: Collection[str]) -> SentenceStatistics:
    """`training` holds the training captions as tokens joined by spaces."""
    protocol = {"variant": "share of captions not seen in training", "training_captions": len(training)}
    return mean_of([float(" ".join(candidate) not in training) for candidate in candidates], protocol)


def dangling(candidates: Sequence[Tokens]) -> SentenceStatistics:
    values = [float(bool(candidate) and candidate[-1].lower() in _DANGLING) for candidate in candidates]
    return mean_of(values, {"variant": "share of captions ending in an English article, preposition or link word"})


def length(candidates: Sequence[Tokens]) -> SentenceStatistics:
    return mean_of([float(len(candidate)) for candidate in candidates], {"variant": "mean tokens per caption"})
