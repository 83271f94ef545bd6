"""Per-image statistics, and what follows from resampling them: intervals and paired tests."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

RESAMPLES = 1000
TRIALS = 10_000  # of a randomisation test
_CELLS = 1 << 19  # resampling weights held at a time


@dataclass(frozen=True)
class SentenceStatistics:
    """A metric as one row per image, and a formula from summed rows [..., K] to the score [...].

    Metrics that are no function of a sum, such as the vocabulary used, have `additive` false and no interval.
    """

    rows: np.ndarray  # [N, K]
    formula: Callable[[np.ndarray], np.ndarray]
    protocol: Mapping[str, Any]
    additive: bool = True
    skipped: np.ndarray | None = None  # [N] the images to which the metric does not apply

    def value(self) -> float:
        return float(self.formula(self.rows.sum(axis=0)))

    def of(self, images: list[int]) -> "SentenceStatistics":
        return replace(self, rows=self.rows[images], skipped=None if self.skipped is None else self.skipped[images])

    def per_picture(self) -> np.ndarray:
        """[N], with NaN for the skipped images."""
        values = self.formula(self.rows)
        return values if self.skipped is None else np.where(self.skipped, np.nan, values)


def divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The quotient, and zero where `bottom` is zero."""
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), 0.0)


def mean_of(values: np.ndarray | list[float], protocol: Mapping[str, Any]) -> SentenceStatistics:
    """The mean of one number per image. Images with NaN, to which the metric does not apply, are left out."""
    numbers = np.asarray(values, dtype=np.float64)
    rows = np.column_stack([np.nan_to_num(numbers), ~np.isnan(numbers)])
    return SentenceStatistics(
        rows, lambda sums: divide(sums[..., 0], sums[..., 1]), protocol, skipped=np.isnan(numbers)
    )


def _batches(images: int, resamples: int) -> Iterator[int]:
    step = max(1, _CELLS // images)
    return (min(step, resamples - done) for done in range(0, resamples, step))


def bootstrap(metrics: Mapping[str, SentenceStatistics], seed: int) -> dict[str, np.ndarray]:
    """Scores of each additive metric, all on the same RESAMPLES draws of images with replacement.

    A draw that holds no image to which a metric applies is dropped for that metric.
    """
    additive = {name: metric for name, metric in metrics.items() if metric.additive}
    if not additive:
        return {}
    rows = np.hstack([metric.rows for metric in additive.values()]).astype(np.float64)
    rng = np.random.default_rng(seed)
    images = len(rows)
    sums = []
    for size in _batches(images, RESAMPLES):
        draws = rng.integers(images, size=(size, images)) + images * np.arange(size)[:, None]
        weights = np.bincount(draws.ravel(), minlength=size * images).reshape(size, images)
        sums.append(weights.astype(np.float64) @ rows)
    edges = np.cumsum([metric.rows.shape[1] for metric in additive.values()])
    columns = np.split(np.vstack(sums), edges[:-1], axis=1)
    return {
        name: metric.formula(part if metric.skipped is None else part[part.any(axis=1)])
        for (name, metric), part in zip(additive.items(), columns, strict=True)
    }


def interval_of(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)


def randomisation_test(first: SentenceStatistics, second: SentenceStatistics, seed: int) -> float:
    """Two-sided p: how often swapping the two systems' captions, image by image, gives as large a gap."""
    gap = abs(first.value() - second.value())
    change = (second.rows - first.rows).astype(np.float64)
    rng = np.random.default_rng(seed)
    as_large = 0
    for size in _batches(len(change), TRIALS):
        moved = rng.integers(2, size=(size, len(change)), dtype=bool).astype(np.float64) @ change
        gaps = first.formula(first.rows.sum(axis=0) + moved) - second.formula(second.rows.sum(axis=0) - moved)
        as_large += int((np.abs(gaps) >= gap - 1e-12).sum())
    return (as_large + 1) / (TRIALS + 1)
