"""What overlap scores hide: copied captions, a small vocabulary, and sentences that stop mid-phrase."""

from collections.abc import Collection, Hashable, Iterable

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.resources import Resources
from mirrorlab.eval.captions.statistics import SentenceStatistics, mean_of
from mirrorlab.eval.captions.tokenizers.choose import tokenizer_named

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


def vocabulary(pairs: PairedCaptions) -> SentenceStatistics:
    rows = _first_seen(pairs.candidates)[:, None]
    return SentenceStatistics(rows, lambda sums: sums[..., 0], {"variant": "distinct tokens used"}, additive=False)


def distinct(pairs: PairedCaptions) -> SentenceStatistics:
    rows = _first_seen([tuple(candidate)] for candidate in pairs.candidates)[:, None] / len(pairs.candidates)
    return SentenceStatistics(
        rows, lambda sums: sums[..., 0], {"variant": "distinct captions per image"}, additive=False
    )


def prepare_novel(pairs: PairedCaptions, resources: Resources) -> dict[str, set[str]]:
    if resources.training is None:
        raise InputError("novel needs the training captions (--training).")
    split = tokenizer_named(pairs.tokenizer)
    return {"training": {" ".join(split(caption)) for caption in resources.training}}


def novel(pairs: PairedCaptions, training: Collection[str]) -> SentenceStatistics:
    """`training` holds the training captions as tokens joined by spaces."""
    protocol = {"variant": "share of captions not seen in training", "training_captions": len(training)}
    return mean_of([float(" ".join(candidate) not in training) for candidate in pairs.candidates], protocol)


def dangling(pairs: PairedCaptions) -> SentenceStatistics:
    values = [float(bool(candidate) and candidate[-1].lower() in _DANGLING) for candidate in pairs.candidates]
    return mean_of(values, {"variant": "share of captions ending in an English article, preposition or link word"})


def length(pairs: PairedCaptions) -> SentenceStatistics:
    return mean_of([float(len(candidate)) for candidate in pairs.candidates], {"variant": "mean tokens per caption"})
