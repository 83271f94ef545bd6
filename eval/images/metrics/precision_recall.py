"""Precision and recall from nearest neighbours: Kynkäänniemi et al. 2019."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Stated, blocks, both_sets
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import score_name
from mirrorlab.eval.score import Score, Scores


def squared_distances(rows: np.ndarray, others: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Block by block, the squared distances [block, M] from `rows` to `others`."""
    centre = others.mean(axis=0, dtype=np.float64)
    others = others - centre
    lengths = np.einsum("ij,ij->i", others, others)
    for block in blocks(len(rows), max(others.shape)):
        part = rows[block] - centre
        yield block, np.maximum(np.square(part).sum(axis=1)[:, None] + lengths - 2 * part @ others.T, 0)


def squared_radii(rows: np.ndarray, neighbours: int) -> np.ndarray:
    """[N]: how far each row is from the given nearest other row."""
    parts = [np.partition(part, neighbours, axis=1)[:, neighbours].copy() for _, part in squared_distances(rows, rows)]
    return np.concatenate(parts)


def precision_recall(generated: Any, real: Any, *, neighbours: int = 3, protocol: Stated = None) -> tuple[Score, Score]:
    """The share of generated images that lie among real ones, and of real ones that lie among generated; 0 to 1.

    There is no interval: a few large neighbourhoods can decide many images at once.
    """
    limits.check_range("neighbours", neighbours, 1, limits.NEIGHBOURS)
    ours, theirs = both_sets(generated, real, "Precision and recall", least=(neighbours + 1, neighbours + 1))
    our_radii = squared_radii(ours, neighbours)
    their_radii = squared_radii(theirs, neighbours)
    precise = np.zeros(len(ours), bool)
    recalled = np.zeros(len(theirs), bool)
    for block, distances in squared_distances(ours, theirs):
        precise[block] = (distances <= their_radii).any(axis=1)
        recalled |= (distances <= our_radii[block, None]).any(axis=0)
    stated = {"generated": len(ours), "real": len(theirs), "neighbours": neighbours, **(protocol or {})}
    return Score(float(precise.mean()), stated), Score(float(recalled.mean()), stated)


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    names = score_name("precision", network), score_name("recall", network)
    return inputs.against_real(network, precision_recall, *names)
