"""CIDEr and CIDEr-D (Vedantam et al. 2015), and the document frequencies that weigh their n-grams."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.io.files import key_of
from mirrorlab.corpus.io.outputs import Outputs
from mirrorlab.eval.captions.ngrams import ORDERS, NGrams
from mirrorlab.eval.captions.statistics import SentenceStatistics, divide, mean_of

_SIGMA = 6.0
_FORMAT = "mirrorlab-document-frequencies"


@dataclass(frozen=True)
class DocumentFrequencies:
    """In how many of `pictures` images' references each n-gram occurs.

    N-grams seen once are left out: they weigh the same as unseen ones.
    """

    counts: Mapping[str, int]
    pictures: int
    tokenizer: str

    @cached_property
    def key(self) -> str:
        return key_of(self.pictures, self.counts)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """A file that mirrorlab did not write is replaced only with `overwrite`."""
        Outputs(overwrite=overwrite, option="`path`").write_all({Path(path): self.as_json().encode()})

    def as_json(self) -> str:
        header = {"format": _FORMAT, "version": 1, "pictures": self.pictures, "tokenizer": self.tokenizer}
        return json.dumps({**header, "counts": self.counts})

    @classmethod
    def load(cls, path: str | Path) -> "DocumentFrequencies":
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] != _FORMAT:
                raise ValueError(saved["format"])
            version = saved["version"]
            if version == 1:
                counts = {gram: int(count) for gram, count in saved["counts"].items()}
                if saved["pictures"] < max(counts.values(), default=1):
                    raise ValueError("more occurrences than images")
                return cls(counts, int(saved["pictures"]), str(saved["tokenizer"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a file of document frequencies; --save-frequencies writes one.") from error
        raise InputError(f"{path} has format version {version}; upgrade mirrorlab to read it.")


def frequencies_of(grams: NGrams, tokenizer: str) -> DocumentFrequencies:
    counts: dict[str, int] = {}
    for n in range(1, ORDERS + 1):
        pairs = zip(grams.spelled(n), grams.images_with(n).tolist(), strict=True)
        counts.update((gram, count) for gram, count in pairs if count > 1)
    return DocumentFrequencies(counts, grams.images, tokenizer)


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
        "frequencies": "the scored references" if saved is None else f"saved, {saved.pictures} pictures, {saved.key}",
    }
    return mean_of(values, protocol)
