"""The n-grams of all captions, counted once with arrays and shared by BLEU, ROUGE-N and CIDEr.

Sentences are numbered: the N candidates first, then the R references, image by image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

ORDERS = 4
Tokens = Sequence[str]


@dataclass(frozen=True)
class Order:
    """N-grams of one length. C counts distinct (candidate, n-gram) pairs, and E distinct (reference, n-gram) pairs."""

    starts: np.ndarray  # [G] where each distinct n-gram occurs in the run of all tokens
    candidate: np.ndarray  # [C] the image
    candidate_gram: np.ndarray  # [C]
    candidate_count: np.ndarray  # [C]
    reference: np.ndarray  # [E] the reference, from 0 to R
    reference_gram: np.ndarray  # [E]
    reference_count: np.ndarray  # [E]
    shared: np.ndarray  # [S] the entries of E that the image's candidate has too
    partner: np.ndarray  # [S] their entries in C


class NGrams:
    def __init__(self, candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> None:
        sentences = [*candidates, *chain.from_iterable(references)]
        self.images = len(candidates)
        self.words = list(chain.from_iterable(sentences))
        self.references_each = np.array([len(group) for group in references])  # [N]
        self.first_reference = np.cumsum(self.references_each) - self.references_each  # [N]
        self.owner = np.repeat(np.arange(self.images), self.references_each)  # [R]
        lengths = np.array([len(sentence) for sentence in sentences])
        self.candidate_length = lengths[: self.images]
        self.reference_length = lengths[self.images :]

        numbers = {word: number for number, word in enumerate(dict.fromkeys(self.words))}
        tokens = np.fromiter(map(numbers.__getitem__, self.words), np.int64, len(self.words))
        sentence = np.repeat(np.arange(len(sentences)), lengths)
        room = np.cumsum(lengths)[sentence] - np.arange(len(tokens))  # tokens left in the sentence
        places = np.arange(len(tokens))
        grams = np.zeros_like(tokens)
        self.orders: list[Order] = []
        for extra in range(ORDERS):
            fits = room[places] > extra
            places = places[fits]
            distinct, grams = np.unique(grams[fits] * len(numbers) + tokens[places + extra], return_inverse=True)
            starts = np.empty(len(distinct), np.int64)
            starts[grams] = places
            self.orders.append(self._count(sentence[places], grams, starts))

    def _count(self, sentence: np.ndarray, grams: np.ndarray, starts: np.ndarray) -> Order:
        size = max(len(starts), 1)
        keys, counts = np.unique(sentence * size + grams, return_counts=True)
        cut = np.searchsorted(keys, self.images * size)
        holder, gram = np.divmod(keys, size)
        reference = holder[cut:] - self.images
        wanted = self.owner[reference] * size + gram[cut:]
        partner = np.searchsorted(keys[:cut], wanted)
        shared = np.flatnonzero(np.append(keys[:cut], -1)[partner] == wanted)
        return Order(
            starts, holder[:cut], gram[:cut], counts[:cut], reference, gram[cut:], counts[cut:], shared, partner[shared]
        )

    def spelled(self, n: int) -> list[str]:
        """The distinct n-grams of length `n` as text, in the order of their numbers."""
        return [" ".join(self.words[start : start + n]) for start in self.orders[n - 1].starts.tolist()]

    def images_with(self, n: int) -> np.ndarray:
        """[G] how many images have each n-gram among their references."""
        order = self.orders[n - 1]
        size = max(len(order.starts), 1)
        keys = np.sort(self.owner[order.reference] * size + order.reference_gram)
        return np.bincount(keys[np.diff(keys, prepend=-1) > 0] % size, minlength=len(order.starts))
