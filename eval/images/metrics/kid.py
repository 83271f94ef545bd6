"""The kernel distance (KID, on Inception): Bińkowski et al. 2018."""

from typing import Any

import numpy as np

from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Z_95, Stated, blocks, both_sets
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import score_name
from mirrorlab.eval.score import Score, Scores


def kernel_distance(
    generated: Any, real: Any, *, subsets: int = 100, subset_size: int = 1000, seed: int = 2020, protocol: Stated = None
) -> Score:
    """The unbiased squared MMD under a cubic kernel, averaged over the subsets that torch-fidelity draws.

    Subsets shrink to the smaller set. The value is not multiplied by 100 or 1,000, and may fall just below zero.
    """
    ours, theirs = both_sets(generated, real, "The kernel distance")
    limits.check_range("subsets", subsets, 1, limits.KID_SUBSETS)
    limits.check_range("subset_size", subset_size, 2, limits.KID_SUBSET_SIZE)
    limits.check_range("seed", seed, 0, limits.SEED)
    size = min(subset_size, len(ours), len(theirs))
    random = np.random.RandomState(seed)
    draws = [[random.choice(len(rows), size, replace=False) for rows in (ours, theirs)] for _ in range(subsets)]
    if max(len(ours), len(theirs)) ** 2 <= subsets * size**2:  # the subsets overlap: take each pair once for all
        members = [_membership([draw[side] for draw in draws], len(rows)) for side, rows in enumerate((ours, theirs))]
        parts = [_squared_mmd(ours, theirs, members[0], members[1], size)]
    else:
        everyone = np.ones((size, 1))
        parts = [_squared_mmd(ours[first], theirs[second], everyone, everyone, size) for first, second in draws]
    value, spread_ours, spread_theirs = (float(mean) for mean in np.mean(parts, axis=0))
    drawn = subsets * size
    half = 2 * Z_95 * (spread_ours / min(len(ours), drawn) + spread_theirs / min(len(theirs), drawn)) ** 0.5
    stated = {"generated": len(ours), "real": len(theirs), "subsets": subsets, "subset_size": size}
    return Score(value, {**stated, **(protocol or {})}, (value - half, value + half))


def _membership(draws: list[np.ndarray], count: int) -> np.ndarray:
    """[N, subsets]: 1 where an image is in a subset."""
    members = np.zeros((count, len(draws)))
    members[np.stack(draws, axis=1), np.arange(len(draws))] = 1
    return members


def _squared_mmd(
    x: np.ndarray, y: np.ndarray, in_x: np.ndarray, in_y: np.ndarray, size: int
) -> tuple[float, float, float]:
    """The mean over the subsets, and the variance of the witness function on each side."""
    x = x.astype(np.float64)
    y = y.astype(np.float64)
    xx, x_to_x, _ = _kernel_sums(x, x, in_x, in_x, same=True)
    yy, y_to_y, _ = _kernel_sums(y, y, in_y, in_y, same=True)
    xy, x_to_y, y_to_x = _kernel_sums(x, y, in_x, in_y, same=False)
    witness_x = x_to_x / (len(x) - 1) - x_to_y / len(y)
    witness_y = y_to_y / (len(y) - 1) - y_to_x / len(x)
    return (xx + yy) / (size * (size - 1)) - 2 * xy / size**2, witness_x.var(ddof=1), witness_y.var(ddof=1)


def _kernel_sums(
    x: np.ndarray, y: np.ndarray, in_x: np.ndarray, in_y: np.ndarray, same: bool
) -> tuple[float, np.ndarray, np.ndarray]:
    """The kernel's mean sum within a subset, its row sums and its column sums; without the diagonal if `same`."""
    total = 0.0
    rows = np.empty(len(x))
    columns = np.zeros(len(y))
    for block in blocks(len(x), len(y)):
        kernel = x[block] @ y.T / x.shape[1] + 1
        kernel *= kernel * kernel
        if same:
            np.fill_diagonal(kernel[:, block], 0)
        total += (in_x[block] * (kernel @ in_y)).sum()
        rows[block] = kernel.sum(axis=1)
        columns += kernel.sum(axis=0)
    return total / in_x.shape[1], rows, columns


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    return inputs.against_real(network, kernel_distance, score_name("kid", network))
