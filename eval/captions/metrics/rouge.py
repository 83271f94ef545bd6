"""The ROUGE family (Lin 2004), with the COCO toolkit's rule for several references.

Precision and recall are each the best over the references, and meet in an F-score with beta 1.2.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from mirrorlab.eval.captions.ngrams import NGrams, Tokens
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.statistics import SentenceStatistics, divide, mean_of

_BETA = 1.2
_WEIGHT = 1.2


def _f_score(grams: NGrams, hits: np.ndarray, ours: np.ndarray, theirs: np.ndarray, variant: str) -> SentenceStatistics:
    """`hits` [R] out of `ours` [N] units in the candidate and `theirs` [R] in the reference."""
    precision = np.maximum.reduceat(divide(hits, ours[grams.owner]), grams.first_reference)
    recall = np.maximum.reduceat(divide(hits, theirs), grams.first_reference)
    values = divide((1 + _BETA**2) * precision * recall, recall + _BETA**2 * precision)
    return mean_of(values, {"variant": f"{variant}, F with beta {_BETA}, best precision and best recall"})


def common_subsequences(candidate: Tokens, references: Sequence[Tokens]) -> list[int]:
    """The length of the longest common subsequence with each reference, by bit vectors (Hyyrö 2004)."""
    places: dict[str, int] = {}
    for place, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << place
    full = (1 << len(candidate)) - 1
    lengths = []
    for reference in references:
        row = full
        for word in reference:
            if word in places:
                matched = row & places[word]
                row = (row + matched) | (row - matched)
        lengths.append(len(candidate) - (row & full).bit_count())
    return lengths


def weighted_subsequence(candidate: Tokens, reference: Tokens) -> float:
    """The weighted longest common subsequence, in which a run of k words is worth k ** 1.2, as a length in words."""
    worth = [0.0] * (len(reference) + 1)
    runs = [0] * (len(reference) + 1)
    for word in candidate:
        next_worth = [0.0]
        next_runs = [0]
        for place, other in enumerate(reference):
            if word == other:
                run = runs[place]
                next_worth.append(worth[place] + (run + 1) ** _WEIGHT - run**_WEIGHT)
                next_runs.append(run + 1)
            else:
                next_worth.append(max(worth[place + 1], next_worth[place]))
                next_runs.append(0)
        worth = next_worth
        runs = next_runs
    return float(worth[-1] ** (1 / _WEIGHT))


def rouge_l(pairs: PairedCaptions) -> SentenceStatistics:
    grams = pairs.grams
    hits = [n for pair in zip(pairs.candidates, pairs.references, strict=True) for n in common_subsequences(*pair)]
    return _f_score(grams, np.array(hits), grams.candidate_length, grams.reference_length, "ROUGE-L")


def rouge_w(pairs: PairedCaptions) -> SentenceStatistics:
    grams = pairs.grams
    captions = zip(pairs.candidates, pairs.references, strict=True)
    hits = [weighted_subsequence(candidate, reference) for candidate, group in captions for reference in group]
    return _f_score(grams, np.array(hits), grams.candidate_length, grams.reference_length, f"ROUGE-W-{_WEIGHT}")


def rouge_s(pairs: PairedCaptions) -> SentenceStatistics:
    grams = pairs.grams
    hits = []
    for candidate, group in zip(pairs.candidates, pairs.references, strict=True):
        skip_bigrams = Counter(combinations(candidate, 2))
        words = set(candidate)
        for reference in group:
            shared = [word for word in reference if word in words]
            hits.append((skip_bigrams & Counter(combinations(shared, 2))).total())
    ours, theirs = (length * (length - 1) / 2 for length in (grams.candidate_length, grams.reference_length))
    return _f_score(grams, np.array(hits), ours, theirs, "ROUGE-S, any gap")


def rouge_n(pairs: PairedCaptions, n: int) -> SentenceStatistics:
    grams = pairs.grams
    order = grams.orders[n - 1]
    clipped = np.minimum(order.reference_count[order.shared], order.candidate_count[order.partner])
    hits = np.bincount(order.reference[order.shared], clipped, len(grams.owner))
    ours, theirs = (np.maximum(length - n + 1, 0) for length in (grams.candidate_length, grams.reference_length))
    return _f_score(grams, hits, ours, theirs, f"ROUGE-{n}")
