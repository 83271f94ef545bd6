"""The Inception Score (IS): Salimans et al. 2016."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from mirrorlab.common.errors import InputError, log
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Stated, as_rows, mean_interval
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import score_name
from mirrorlab.eval.score import Score, Scores


def inception_score(logits: Any, *, splits: int = 10, seed: int = 2020, protocol: Stated = None) -> Score:
    """The mean over shuffled splits (torch-fidelity's), so images sorted by class score like any others."""
    limits.check_range("splits", splits, 1, limits.IS_SPLITS)
    limits.check_range("seed", seed, 0, limits.SEED)
    rows = as_rows(logits, "images", f"The Inception Score in {splits} splits", least=splits)
    count, classes = rows.shape
    order = np.random.RandomState(seed).permutation(count)
    values = np.empty(splits)
    for split in range(splits):
        chances = softmax(rows[order[split * count // splits : (split + 1) * count // splits]].astype(float), axis=1)
        values[split] = np.exp(entr(chances.mean(axis=0)).sum() - entr(chances).sum(axis=1).mean())
    if values.mean() > 0.25 * count / splits:
        log.warning("The Inception Score cannot exceed the %d images in a split: use more.", -(-count // splits))
    stated = {"generated": count, "splits": splits, "classes": classes, **(protocol or {})}
    return Score(float(values.mean()), stated, mean_interval(values, low=1.0))


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    if not network.has_logits:
        raise InputError(f"{network.name} is no classifier; use inception, resnet50 or a timm model.")
    score = inception_score(inputs.generated.features(network).logits, protocol=network.protocol)
    real = inputs.reference.images
    if real and len(real) >= score.protocol["splits"]:
        score = replace(score, real=inception_score(real.features(network).logits).value)
    return {score_name("is", network): score}
