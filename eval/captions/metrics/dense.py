"""Dense-captioning mAP (Johnson et al. 2016, section 4.1): regions count if both box and phrase are good enough."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from mirrorlab.corpus.extras.types import Corners, Region, Spot, overlap

OVERLAPS = (0.3, 0.4, 0.5, 0.6, 0.7)
METEORS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)
SAME_REGION = 0.7  # true boxes that overlap so much are one region with several phrases

Likeness = Callable[[Sequence[str], Sequence[Sequence[str]]], Sequence[float]]
"""Of each phrase to its references."""


def merged(regions: Sequence[Region]) -> list[tuple[Corners, list[str]]]:
    """Again and again, the box with the most close neighbours is averaged with them."""
    left = [(region.box, region.label) for region in regions if region.box]
    groups = []
    while left:
        close = max(([other for other in left if overlap(box, other[0]) >= SAME_REGION] for box, _ in left), key=len)
        groups.append((tuple(np.mean([box for box, _ in close], axis=0).tolist()), [label for _, label in close]))
        left = [entry for entry in left if entry not in close]
    return groups


def dense_map(
    found: Sequence[Sequence[Spot]], true: Sequence[Sequence[Region]], likeness: Likeness, bars: Sequence[float]
) -> float:
    """The mean over `OVERLAPS` and `bars` of the average precision, interpolated at 101 recalls.

    By falling confidence, each spot claims the true region that it overlaps most; later claims are false.
    """
    claims = []
    phrases = []
    references = []
    count = 0
    for spots, regions in zip(found, true, strict=True):
        groups = merged(regions)
        taken = set()
        count += len(groups)
        if groups:
            for spot in sorted(spots, key=lambda spot: -spot.confidence):
                fit, number = max((overlap(spot.box, box), number) for number, (box, _) in enumerate(groups))
                claims.append((spot.confidence, 0.0 if number in taken else fit))
                taken |= {number} if fit else set()
                phrases.append(spot.phrase)
                references.append(groups[number][1])
    if not claims:
        return 0.0
    table = np.column_stack([claims, likeness(phrases, references)])
    _, fits, scores = table[np.argsort(-table[:, 0], kind="stable")].T
    precisions = []
    for least, bar in product(OVERLAPS, bars):
        right = np.cumsum((fits >= least) & (scores > bar))
        best_from = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
        precisions.append(np.append(best_from, 0)[np.searchsorted(100 * right, count * np.arange(101))].mean())
    return float(np.mean(precisions))
