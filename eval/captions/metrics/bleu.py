"""BLEU (Papineni et al. 2002) with the COCO toolkit's constants."""

import numpy as np

from mirrorlab.eval.captions.ngrams import NGrams
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.statistics import SentenceStatistics

_TINY = 1e-15
_SMALL = 1e-9


def _formula(sums: np.ndarray) -> np.ndarray:
    """Columns: candidate length, reference length, then matches and n-grams for each order."""
    precisions = (sums[..., 2::2] + _TINY) / (sums[..., 3::2] + _SMALL)
    ratio = (sums[..., 0] + _TINY) / (sums[..., 1] + _SMALL)
    return precisions.prod(axis=-1) ** (1 / precisions.shape[-1]) * np.exp(np.minimum(1 - 1 / ratio, 0))


def _closest_length(grams: NGrams) -> np.ndarray:
    """[N] the reference length nearest to the candidate's; the shorter wins a tie."""
    span = grams.reference_length.max() + 1
    distance = np.abs(grams.reference_length - grams.candidate_length[grams.owner])
    return np.minimum.reduceat(distance * span + grams.reference_length, grams.first_reference) % span


def bleu(pairs: PairedCaptions, n: int) -> SentenceStatistics:
    grams = pairs.grams
    columns = [grams.candidate_length, _closest_length(grams)]
    for extra, order in enumerate(grams.orders[:n]):
        most = np.zeros_like(order.candidate_count)
        np.maximum.at(most, order.partner, order.reference_count[order.shared])
        columns.append(np.bincount(order.candidate, np.minimum(order.candidate_count, most), grams.images))
        columns.append(np.maximum(grams.candidate_length - extra, 0))
    protocol = {"variant": f"corpus BLEU-{n}, closest reference length, no smoothing"}
    return SentenceStatistics(np.column_stack(columns).astype(np.float64), _formula, protocol)
