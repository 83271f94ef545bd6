"""CIDEr and CIDEr-D (Vedantam et al. 2015), and the document frequencies that weigh their n-grams."""

import numpy as np

from mirrorlab.common.errors import log
from mirrorlab.eval.captions.frequencies import DocumentFrequencies
from mirrorlab.eval.captions.ngrams import ORDERS, NGrams
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.resources import Resources
from mirrorlab.eval.captions.statistics import SentenceStatistics, divide, mean_of

_SIGMA = 6.0


def _rarity(grams: NGrams, n: int, saved: DocumentFrequencies | None) -> np.ndarray:
    """[G] the inverse document frequency of each n-gram."""
    if saved is None:
        return np.log(grams.images / np.maximum(grams.images_with(n), 1))
    return np.log(saved.pictures / np.array([max(saved.counts.get(gram, 1), 1) for gram in grams.spelled(n)]))


def cider(grams: NGrams, defended: bool, saved: DocumentFrequencies | None) -> SentenceStatistics:
    """`defended` gives CIDEr-D, which clips counts and penalises a difference in length."""
    references = len(grams.owner)
    similarity = np.zeros(references)
    for n, order in enumerate(grams.orders, 1):
        rarity = _rarity(grams, n, saved)
        ours = order.candidate_count * rarity[order.candidate_gram]  # [C]
        theirs = order.reference_count * rarity[order.reference_gram]  # [E]
        our_norm = np.sqrt(np.bincount(order.candidate, ours**2, grams.images))
        their_norm = np.sqrt(np.bincount(order.reference, theirs**2, references))
        ours = ours[order.partner]  # [S]
        theirs = theirs[order.shared]  # [S]
        products = (np.minimum(ours, theirs) if defended else ours) * theirs
        dot = np.bincount(order.reference[order.shared], products, references)
        similarity += divide(dot, our_norm[grams.owner] * their_norm)
    if defended:  # the toolkit counts length in bigrams
        gap = np.maximum(grams.candidate_length, 1)[grams.owner] - np.maximum(grams.reference_length, 1)
        similarity *= np.exp(-(gap**2) / (2 * _SIGMA**2))
    values = 10 / ORDERS * np.bincount(grams.owner, similarity, grams.images) / grams.references_each
    protocol = {
        "variant": "CIDEr-D, sigma 6" if defended else "CIDEr, no clipping, length penalty or stemming",
        "frequencies": "the scored references" if saved is None else f"saved, {saved.pictures} images, {saved.key}",
    }
    return mean_of(values, protocol)


def prepare(pairs: PairedCaptions, resources: Resources) -> dict[str, DocumentFrequencies | None]:
    if len(pairs.ids) == 1 and resources.frequencies is None:
        log.warning(
            "CIDEr of a single image is always 0: it weighs words by how rare they are among the scored "
            "images. Save the document frequencies of a larger set with --save-frequencies, and give them "
            "with --frequencies."
        )
    return {"saved": resources.frequencies}


def compute(pairs: PairedCaptions, defended: bool, saved: DocumentFrequencies | None) -> SentenceStatistics:
    return cider(pairs.grams, defended, saved)
