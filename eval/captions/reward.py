"""CIDEr-D as the reward of self-critical training."""

from collections.abc import Sequence

from mirrorlab.eval.captions.frequencies import frequencies_of
from mirrorlab.eval.captions.metrics.cider import cider
from mirrorlab.eval.captions.ngrams import NGrams, Tokens


class CiderReward:
    """N-grams are weighed by the training set, and `end` counts as a word: without it, "a man with a" scores well."""

    def __init__(self, references: Sequence[Sequence[Tokens]], end: str) -> None:
        self.references = [[[*words, end] for words in group] for group in references]
        self.frequencies = frequencies_of(NGrams([()] * len(references), self.references), "given")

    def __call__(self, images: Sequence[int], captions: Sequence[Tokens]) -> list[float]:
        """Each caption against the references of its image. One that ended has the end token as its last word."""
        grams = NGrams(captions, [self.references[image] for image in images])
        return cider(grams, True, self.frequencies).per_picture().tolist()
