"""Ragged data in flat arrays."""

import numpy as np


def spread(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the ranges `start` to `start + count` end to end: the range each element is from, and the element."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner]


def join(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with `left[i] == right[j]`, in order of i and then j."""
    order = np.argsort(right, kind="stable")
    ordered = right[order]
    first = np.searchsorted(ordered, left)
    found = np.flatnonzero(ordered.take(first, mode="clip") == left) if len(right) else first[:0]
    owner, places = spread(first[found], np.searchsorted(ordered, left[found], side="right") - first[found])
    return found[owner], order[places]


def group_starts(groups: np.ndarray) -> np.ndarray:
    """For each element of a sorted array of numbers from 0, where the run of its value begins."""
    sizes = np.bincount(groups)
    return (np.cumsum(sizes) - sizes)[groups]
