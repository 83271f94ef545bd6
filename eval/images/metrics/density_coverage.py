"""Density and coverage: Naeem et al. 2020. Only the real images' neighbourhoods count, so small sets serve."""

from typing import Any

import numpy as np

from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Stated, both_sets
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.metrics.precision_recall import squared_distances, squared_radii
from mirrorlab.eval.images.networks.backbones import score_name
from mirrorlab.eval.score import Score, Scores


def density_coverage(generated: Any, real: Any, *, neighbours: int = 5, protocol: Stated = None) -> tuple[Score, Score]:
    """Each real image has a ball that reaches to the last of its nearest `neighbours`.

    Density is the mean number of balls that hold a generated image, over `neighbours`; it is about 1 for real images.
    Coverage is the share of balls that hold any generated image.
    """
    limits.check_range("neighbours", neighbours, 1, limits.NEIGHBOURS)
    ours, theirs = both_sets(generated, real, "Density and coverage", least=(2, neighbours + 1))
    radii = squared_radii(theirs, neighbours)
    held = sum((distances < radii).sum(axis=0) for _, distances in squared_distances(ours, theirs))  # by each ball
    stated = {"generated": len(ours), "real": len(theirs), "neighbours": neighbours, **(protocol or {})}
    return Score(float(np.sum(held) / (neighbours * len(ours))), stated), Score(float(np.mean(held > 0)), stated)


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    names = score_name("density", network), score_name("coverage", network)
    return inputs.against_real(network, density_coverage, *names)
