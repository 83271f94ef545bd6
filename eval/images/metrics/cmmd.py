"""The maximum mean discrepancy between CLIP embeddings (CMMD): Jayasumana et al. 2024."""

from typing import Any

import numpy as np

from mirrorlab.eval.images.arrays import Z_95, Stated, blocks, both_sets, unit
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import network_suffix
from mirrorlab.eval.score import Score, Scores

STANDARD = {"network": "openai/clip-vit-large-patch14-336", "size": 336}
SIGMA = 10
SCALE = 1000


def cmmd(generated: Any, real: Any, *, protocol: Stated = None) -> Score:
    """1,000 times the squared MMD between unit vectors, under a Gaussian kernel of width 10.

    As in the authors' code, each vector also meets itself, which adds at most 10 / count for each side.
    """
    ours, theirs = map(unit, both_sets(generated, real, "CMMD"))
    witnesses = [_mean_kernel(own, own) - _mean_kernel(own, other) for own, other in ((ours, theirs), (theirs, ours))]
    value = SCALE * float(sum(witness.mean() for witness in witnesses))
    half = SCALE * 2 * Z_95 * float(sum(witness.var(ddof=1) / len(witness) for witness in witnesses)) ** 0.5
    stated = {"generated": len(ours), "real": len(theirs), **(protocol or {})}
    return Score(value, stated, (max(0.0, value - half), value + half))


def _mean_kernel(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[N], of unit vectors: their squared distance is 2 - 2 cosine."""
    parts = [np.exp((rows[block] @ others.T - 1) / SIGMA**2).mean(axis=1) for block in blocks(len(rows), len(others))]
    return np.concatenate(parts)


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    name = "cmmd" if STANDARD.items() <= network.protocol.items() else f"cmmd_{network_suffix(network.name)}"
    return inputs.against_real(network, cmmd, name)
