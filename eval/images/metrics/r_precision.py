"""R-precision, from AttnGAN: Xu et al. 2018."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import (
    Stated,
    as_rows,
    blocks,
    caption_groups,
    mean_interval,
    numbered,
    paired_units,
    unit,
)
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.backbones import network_suffix
from mirrorlab.eval.images.networks.matching import Matcher
from mirrorlab.eval.score import Score, Scores

NEGATIVES = 99
ROUNDING = 1e-9
"""Cosines closer than this are equal."""


class TooFewNegatives(InputError):
    def __init__(self, negatives: int, available: int, one_class: bool) -> None:
        self.lacking = negatives - available
        cause = f"some image has only {available}. The data needs {self.lacking} more such captions."
        if one_class:
            cause = "all these images are of one class. Score several classes, or give no labels."
        super().__init__(
            f"R-precision ranks each caption against {negatives} different captions of other classes, but {cause}"
        )


def r_precision(
    picture_vectors: Any,
    text_vectors: Any,
    labels: Sequence[Hashable] | None = None,
    *,
    negatives: int = NEGATIVES,
    further: tuple[Any, Sequence[Hashable]] | None = None,
    protocol: Stated = None,
) -> Score:
    """The percentage of images whose own caption is nearer, by cosine, than `negatives` captions of other classes.

    Row i of both arrays is a pair. Without labels, every other caption is a possible negative; a copy of the
    image's own never is. The chance of a hit is computed over all draws of the negatives, so there is no seed.
    `further` holds the vectors and labels of more captions, which serve only as negatives.
    """
    limits.check_range("negatives", negatives, 1, limits.NEGATIVES)
    images, texts = paired_units(picture_vectors, text_vectors, "R-precision")
    if labels is not None and len(labels) != len(texts):
        raise InputError(f"R-precision has {len(texts)} images but {len(labels)} labels.")
    pool = texts if further is None else np.concatenate([texts, unit(as_rows(further[0], "captions", "R-precision"))])
    groups = caption_groups(pool)
    classes = groups if labels is None else numbered([*labels, *(further[1] if further else ())])
    _, distinct = np.unique(np.stack([groups, classes]), axis=1, return_index=True)
    pool, pool_classes = pool[distinct], classes[distinct]
    groups, classes = groups[: len(texts)], classes[: len(texts)]
    hits = np.empty(len(texts))
    for block in blocks(len(texts), len(pool)):
        allowed = (classes[block, None] != pool_classes) & (texts[block] @ pool.T < 1 - ROUNDING)
        available = allowed.sum(axis=1)
        if available.min() < negatives:
            raise TooFewNegatives(negatives, int(available.min()), labels is not None and not pool_classes.any())
        lead = (images[block] * texts[block]).sum(axis=1, keepdims=True) - images[block] @ pool.T
        beaten = (allowed & (lead > ROUNDING)).sum(axis=1)
        tied = (allowed & (abs(lead) <= ROUNDING)).sum(axis=1)
        hits[block] = 100 * _chance_of_first(beaten, tied, available, negatives)
    origin = "other captions" if labels is None else "other classes"
    stated = {"generated": len(texts), "negatives": negatives, "negatives_from": origin, **(protocol or {})}
    return Score(float(hits.mean()), stated, mean_interval(hits, groups, 0, 100), each=hits.tolist())


def _chance_of_first(beaten: np.ndarray, tied: np.ndarray, available: np.ndarray, draws: int) -> np.ndarray:
    """The chance that `draws` different negatives all rank lower, with ties put in a random order."""
    steps = np.arange(draws)

    def all_among(count: np.ndarray) -> np.ndarray:  # C(count, draws) / C(available, draws)
        return (np.maximum(count[:, None] - steps, 0) / (available[:, None] - steps)).prod(axis=1)

    # The mean of all_among(beaten), ..., all_among(beaten + tied), summed by the hockey-stick identity.
    summed = (beaten + tied + 1) * all_among(beaten + tied) - np.maximum(beaten - draws, 0) * all_among(beaten)
    return (summed / ((draws + 1) * (tied + 1))).clip(0, 1)


def _training_captions(inputs: ScoringInputs, origin: str) -> Iterator[tuple[str, Hashable]]:
    """Each with what a negative must differ in. They come in a fixed random order, and no wording comes twice."""
    examples = inputs.reference.training.examples if inputs.reference.training else ()
    known = set(inputs.captions)
    order = np.random.RandomState(0).permutation(len(examples))
    for turn in range(max((len(example.captions) for example in examples), default=0)):
        for example in (examples[row] for row in order):
            if turn < len(example.captions) and (caption := example.captions[turn]) not in known and has_words(caption):
                known.add(caption)
                yield caption, example.label if origin == "other classes" else example.id


def compute(inputs: ScoringInputs, matcher: Matcher) -> Scores:
    """Where the scored captions are too few to give the negatives, training captions join them."""
    texts = matcher.texts(inputs.captions)
    labels, origin = inputs.negative_labels()
    negatives = (inputs.protocol and inputs.protocol.negatives) or NEGATIVES
    spare = _training_captions(inputs, origin)
    added: list[tuple[str, Hashable]] = []

    def measure(vectors: np.ndarray) -> Score:
        stated = {**matcher.protocol, "negatives_from": origin}
        further = None
        if added:
            stated["training_captions_as_negatives"] = len(added)
            further = matcher.texts([caption for caption, _ in added]), [label for _, label in added]
        return r_precision(
            matcher.images(vectors), texts, labels, negatives=negatives, further=further, protocol=stated
        )

    while True:
        try:
            score = inputs.against_captions(matcher.network, measure)
            return {f"r_precision_{network_suffix(matcher.network.name)}": score}
        except TooFewNegatives as error:
            if not (more := list(islice(spare, error.lacking))):
                raise
            added += more
