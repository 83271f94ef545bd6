"""Visual-semantic similarity, from HDGAN: Zhang et al. 2018."""

from typing import Any

import numpy as np

from mirrorlab.eval.images.arrays import Stated, caption_groups, mean_interval, paired_units
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import network_suffix
from mirrorlab.eval.images.networks.matching import Matcher
from mirrorlab.eval.score import Score, Scores


def vs_similarity(picture_vectors: Any, text_vectors: Any, *, protocol: Stated = None) -> Score:
    """Visual-semantic similarity (Zhang et al. 2018): the mean cosine of an image and its caption."""
    images, texts = paired_units(picture_vectors, text_vectors, "VS similarity")
    cosines = (images * texts).sum(axis=1)
    interval = mean_interval(cosines, caption_groups(texts), -1, 1)
    return Score(float(cosines.mean()), {"generated": len(texts), **(protocol or {})}, interval)


def compute(inputs: ScoringInputs, matcher: Matcher) -> Scores:
    texts = matcher.texts(inputs.captions)

    def measure(vectors: np.ndarray) -> Score:
        return vs_similarity(matcher.images(vectors), texts, protocol=matcher.protocol)

    return {f"vs_similarity_{network_suffix(matcher.network.name)}": inputs.against_captions(matcher.network, measure)}
