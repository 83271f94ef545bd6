"""GAN-base, GAN-train and GAN-test: Shmelkov et al. 2018."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.eval.images.arrays import Stated, as_rows, check_widths, numbered, share_interval
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import network_suffix
from mirrorlab.eval.score import Score, Scores

Labelled = tuple[Any, Sequence[Hashable]]
"""Vectors [N, D] and their N class labels."""
RIDGE = 0.1


def classifier_scores(
    generated: Labelled, real_train: Labelled, real_test: Labelled, *, protocol: Stated = None
) -> dict[str, Score]:
    """Accuracies in percent (Shmelkov et al. 2018), of a linear classifier on a frozen network's vectors.

    gan_base: fitted on real images, tested on other real ones. gan_train: fitted on generated, tested on real;
    it falls with lost variety. gan_test: fitted on real, tested on generated; it falls with lost quality.
    """
    sets = {"generated": generated, "real_train": real_train, "real_test": real_test}
    rows = {name: as_rows(pair[0], f"{name} images", "GAN-train", least=2) for name, pair in sets.items()}
    for name, (_, names) in sets.items():
        check_widths(rows[name].shape[1], rows["generated"].shape[1])
        if len(names) != len(rows[name]):
            raise InputError(f"There are {len(rows[name])} {name} images but {len(names)} labels.")
    known = set(real_train[1])
    if len(known) < 2 or None in known:
        raise InputError("GAN-train and GAN-test need real images labelled with at least two classes.")
    if strange := {*generated[1], *real_test[1]} - known:
        raise InputError(f"The class {min(strange, key=str)!r} has no real images to fit a classifier on.")
    ends = np.cumsum([len(part) for part in rows.values()])[:-1]
    labels = dict(zip(sets, np.split(numbered([n for _, names in sets.values() for n in names]), ends), strict=True))
    stated = {name: len(part) for name, part in rows.items()} | {"classes": len(known), "classifier": "linear"}
    fitted = {name: _fit_linear(rows[name], labels[name], len(known)) for name in ("real_train", "generated")}

    def accuracy(fitted_on: str, tested_on: str) -> Score:
        weights, bias = fitted[fitted_on]
        share = float(((rows[tested_on] @ weights + bias).argmax(axis=1) == labels[tested_on]).mean())
        return Score(100 * share, {**stated, **(protocol or {})}, share_interval(share, len(rows[tested_on]), 100))

    return {
        "gan_base": accuracy("real_train", "real_test"),
        "gan_train": accuracy("generated", "real_test"),
        "gan_test": accuracy("real_train", "generated"),
    }


def _fit_linear(rows: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression on one-hot labels: weights [D, C] and a bias [C], with no seed or schedule to state."""
    mean = rows.mean(axis=0, dtype=np.float64)
    targets = np.eye(classes)[labels]
    centred = rows - mean
    scatter = centred.T @ centred
    scatter[np.diag_indices_from(scatter)] += RIDGE * np.trace(scatter) / min(rows.shape) or 1.0
    weights = np.linalg.solve(scatter, centred.T @ targets)
    return weights, targets.mean(axis=0) - mean @ weights


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    """Within each class, real images go in turn to the classifier's training and to its test."""
    labels = inputs.real.labels
    if None in inputs.generated.labels or None in labels:
        raise InputError(
            "It needs every image's class: a data set with labels, or both sets in one sub-folder per class."
        )
    generated = inputs.generated.features(network).vectors, inputs.generated.labels
    real = inputs.real.features(network).vectors
    order = sorted(range(len(labels)), key=lambda row: str(labels[row]))
    train, test = ((real[rows], [labels[row] for row in rows]) for rows in (order[0::2], order[1::2]))
    scores = classifier_scores(generated, train, test, protocol={**network.protocol, **inputs.reference.protocol()})
    return {f"{name}_{network_suffix(network.name)}": score for name, score in scores.items()}
