"""CLIPScore and RefCLIPScore: Hessel et al. 2021."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.eval.images.arrays import mean_interval, paired_units, unit
from mirrorlab.eval.images.features import FeatureExtractor, caption_vectors, extract
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import load_network, network_suffix
from mirrorlab.eval.images.pixels import ImageInput
from mirrorlab.eval.score import Score, Scores

PROMPT = "A photo depicts "
WEIGHT = 2.5


def clip_scores(
    images: Sequence[ImageInput],
    captions: Sequence[str],
    references: Sequence[Sequence[str]] | None = None,
    *,
    weights: str | Path | None = None,
    device: str | None = None,
) -> dict[str, Score]:
    """The scores "clip_score" and, given references, "ref_clip_score".

    `weights` is a Hub name or a folder. With another CLIP-like model, the names end in its own: "clip_score_siglip".
    """
    network = load_network("clip", weights=weights, device=device)
    return clip_scores_of(network, extract(network, images, cache=True).vectors, captions, references)


def clip_scores_of(
    network: FeatureExtractor,
    vectors: np.ndarray,
    captions: Sequence[str],
    references: Sequence[Sequence[str]] | None = None,
) -> dict[str, Score]:
    """The same from image vectors [N, D] that are already extracted."""
    images, texts = paired_units(vectors, caption_vectors(network, captions, PROMPT), "CLIPScore")
    values = {"clip_score": WEIGHT * (images * texts).sum(axis=1).clip(min=0)}
    if references is not None:
        nearest = _nearest_reference(network, texts, references)
        total = np.maximum(values["clip_score"] + nearest, np.finfo(float).tiny)
        values["ref_clip_score"] = 2 * values["clip_score"] * nearest / total
    protocol = {**network.protocol, "pictures": len(texts), "prompt": PROMPT, "weight": WEIGHT}
    return {
        _named(name, network): Score(float(each.mean()), protocol, mean_interval(each, low=0), each=each.tolist())
        for name, each in values.items()
    }


def _named(score: str, network: FeatureExtractor) -> str:
    return score if network.name == "clip" else f"{score}_{network_suffix(network.name)}"


def _nearest_reference(network: FeatureExtractor, texts: np.ndarray, references: Sequence[Sequence[str]]) -> np.ndarray:
    """[N]: each caption's greatest cosine with one of its references, at least 0."""
    counts = np.array([len(group) for group in references])
    if len(counts) != len(texts) or not counts.all() or any(isinstance(group, str) for group in references):
        raise InputError("RefCLIPScore needs a list of at least one reference for every image.")
    others = unit(caption_vectors(network, [text for group in references for text in group], PROMPT))
    cosines = (others * np.repeat(texts, counts, axis=0)).sum(axis=1)
    return np.maximum.reduceat(cosines, np.cumsum(counts) - counts).clip(min=0)


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    name = _named("clip_score", network)

    def measure(vectors: np.ndarray) -> Score:
        return clip_scores_of(network, vectors, inputs.captions)[name]

    return {name: inputs.against_captions(network, measure)}
