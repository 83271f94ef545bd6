"""Visual-semantic similarity, from HDGAN: Zhang et al. 2018."""

from typing import Any

from mirrorlab.eval.images.arrays import (
    Stated,
    caption_groups,
    mean_interval,
    paired_units,
)
from mirrorlab.eval.score import Score


def vs_similarity(picture_vectors: Any, text_vectors: Any, *, protocol: Stated = None) -> Score:
    """Visual-semantic similarity (Zhang et al. 2018): the mean cosine of an image and its caption."""
    images, texts = paired_units(picture_vectors, text_vectors, "VS similarity")
    cosines = (images * texts).sum(axis=1)
    interval = mean_interval(cosines, caption_groups(texts), -1, 1)
    return Score(float(cosines.mean()), {"generated": len(texts), **(protocol or {})}, interval)
