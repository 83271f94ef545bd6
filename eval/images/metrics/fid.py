"""The Fréchet distance between two sets of vectors (FID, on Inception): Heusel et al. 2017."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from mirrorlab.common.errors import log
from mirrorlab.eval.images.arrays import Z_95, Stated, as_rows, blocks, check_widths
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.inputs.statistics import METRIC, FidStatistics
from mirrorlab.eval.images.networks.backbones import score_name
from mirrorlab.eval.score import Score, Scores


@dataclass(frozen=True)
class _Gaussian:
    """`factor` is [R, D], and its transpose times itself is the covariance. `rows` are the samples, if known."""

    mean: np.ndarray
    factor: np.ndarray
    count: int | None
    rows: np.ndarray | None

    @property
    def spread(self) -> float:
        """The trace of the covariance."""
        return float(np.einsum("ij,ij->", self.factor, self.factor))


def _gaussian(source: Any, what: str) -> _Gaussian:
    if isinstance(source, FidStatistics):
        return _Gaussian(source.mean, _factor(source.covariance), source.count, None)
    rows = as_rows(source, what, METRIC, least=2)
    mean = rows.mean(axis=0, dtype=np.float64)
    if len(rows) > len(mean):
        return _Gaussian(mean, _factor(FidStatistics.of(rows).covariance), len(rows), rows)
    factor = rows - mean
    factor /= np.sqrt(len(rows) - 1)
    return _Gaussian(mean, factor, len(rows), rows)


def _factor(covariance: np.ndarray) -> np.ndarray:
    """Cholesky with pivoting, which stops at the rank of a singular covariance."""
    triangle, pivots, rank, _ = lapack.dpstrf(covariance)
    return np.triu(triangle)[:rank, np.argsort(pivots)] if rank else np.zeros((1, len(covariance)))


def _distance(ours: _Gaussian, theirs: _Gaussian, singular: np.ndarray) -> float:
    spread = ours.spread + theirs.spread
    value = float(np.square(ours.mean - theirs.mean).sum() + spread - 2 * singular.sum())
    return 0.0 if value < 1e-11 * spread else value


def frechet_value(generated: Any, real: Any) -> float:
    """The number alone, without interval or warnings: for a curve, whose counts stay the same."""
    ours = _gaussian(generated, "generated images")
    theirs = _gaussian(real, "real images")
    return _distance(ours, theirs, np.linalg.svd(ours.factor @ theirs.factor.T, compute_uv=False))


def frechet_distance(generated: Any, real: Any, *, protocol: Stated = None) -> Score:
    """Each side is vectors [N, D] or FidStatistics.

    The trace of the matrix square root is taken as a sum of singular values, which is real at any sample count.
    The interval is the spread to expect from other images at these counts. It does not cover the bias, which
    grows as the counts fall.
    """
    ours = _gaussian(generated, "generated images")
    theirs = _gaussian(real, "real images")
    check_widths(len(ours.mean), len(theirs.mean))
    left, singular, right = np.linalg.svd(ours.factor @ theirs.factor.T, full_matrices=False)
    value = _distance(ours, theirs, singular)
    for side, what in ((ours, "generated"), (theirs, "real")):
        if side.spread <= 1e-10 * np.square(side.mean).sum():
            log.warning("The %s images are all alike, so the Fréchet distance says little.", what)
    _warn_of_few(ours, theirs)
    interval = None
    if ours.rows is not None:
        half = Z_95 * np.sqrt(_variance(ours, theirs, singular, right) + _variance(theirs, ours, singular, left.T))
        interval = max(0.0, value - float(half)), value + float(half)
    counts = {"generated": ours.count, "real": theirs.count}
    return Score(value, {**counts, **(protocol or {})}, interval)


def _warn_of_few(*sides: _Gaussian) -> None:
    fewest = min((side.count for side in sides if side.count is not None), default=None)
    if fewest is not None and fewest <= len(sides[0].mean):
        log.warning(
            "A Fréchet distance from %d images in %d dimensions is biased upward: compare it only at equal counts.",
            fewest,
            len(sides[0].mean),
        )


def _variance(side: _Gaussian, other: _Gaussian, singular: np.ndarray, other_axes: np.ndarray) -> float:
    """What drawing `side` again adds to the variance, from each sample's influence (the delta method)."""
    if side.rows is None:
        return 0.0
    kept = singular > 1e-9 * singular.max()
    transport = (other_axes[kept] / np.sqrt(singular[kept, None])) @ other.factor  # [R, D]
    influence = np.empty(len(side.rows))
    for block in blocks(len(side.rows), 8 * len(side.mean)):
        centred = side.rows[block] - side.mean
        moved = np.square(centred @ transport.T).sum(axis=1)
        influence[block] = 2 * centred @ (side.mean - other.mean) + np.square(centred).sum(axis=1) - moved
    return float(influence.var(ddof=1) / len(influence))


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    saved = inputs.reference.statistics_for(network)
    files = [side for side in (inputs.generated_side, saved) if isinstance(side, FidStatistics)]
    for statistics in files:
        statistics.check_made_by(network)
    real = saved or inputs.real.features(network).vectors
    stated = {**network.protocol, **inputs.reference.protocol(saved)}
    name = score_name("fid", network)

    def measure(side: ImageSet | FidStatistics) -> Scores:
        generated = side.features(network).vectors if isinstance(side, ImageSet) else side
        return {name: frechet_distance(generated, real, protocol=stated)}

    has_images = isinstance(inputs.generated_side, ImageSet)
    scores = inputs.with_baseline(measure) if has_images else measure(inputs.generated_side)
    if files and not scores[name].value:
        log.warning("The statistics are those of the very images that they are compared with.")
    return scores
