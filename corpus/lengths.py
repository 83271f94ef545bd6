"""How many words of each caption a run reads, and what that cuts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from mirrorlab.common.limits import CHOSEN_WORDS
from mirrorlab.corpus.vocabulary import tokenize

WHOLE_SHARE = 0.95  # a few very long captions should not slow every step
_SERIOUS_SHARE = 0.1


def choose_max_words(captions: Iterable[str], at_least: int) -> int:
    """The length that keeps 95% of the captions whole, up to CHOSEN_WORDS; never less than `at_least`."""
    lengths = sorted(len(tokenize(caption)) for caption in captions)
    if not lengths:
        return at_least
    enough = lengths[math.ceil(WHOLE_SHARE * len(lengths)) - 1]
    return max(at_least, min(enough, CHOSEN_WORDS))


@dataclass(frozen=True)
class Truncation:
    """What `max_words` cuts. `made_identical` counts the captions that differed from another only past the cut."""

    max_words: int
    longest: int
    captions: int
    captions_cut: int
    words: int
    words_cut: int
    made_identical: int

    @property
    def serious(self) -> bool:
        """Whether over a tenth of the words are lost, or of the captions can no longer be told apart."""
        return self.words_cut > _SERIOUS_SHARE * self.words or self.made_identical > _SERIOUS_SHARE * self.captions

    @property
    def message(self) -> str:
        setting = f"text.max_words ({self.max_words})"
        if not self.captions_cut:
            return f"No caption is longer than {setting}."
        identical = f" and makes {self.made_identical:,} of them the same as another" if self.made_identical else ""
        return (
            f"{self.captions_cut:,} of {self.captions:,} captions are longer than {setting}, which cuts "
            f"{self.words_cut:,} of {self.words:,} words{identical}; the longest has {self.longest:,} words."
        )


def truncation(captions: Iterable[str], max_words: int) -> Truncation:
    lengths = []
    endings: dict[str, list[str]] = {}
    for caption in captions:
        words = tokenize(caption)
        lengths.append(len(words))
        if len(words) >= max_words:
            endings.setdefault(" ".join(words[:max_words]), []).append(" ".join(words[max_words:]))
    confused = [ending for group in endings.values() if len(set(group)) > 1 for ending in group if ending]
    return Truncation(
        max_words=max_words,
        longest=max(lengths, default=0),
        captions=len(lengths),
        captions_cut=sum(length > max_words for length in lengths),
        words=sum(lengths),
        words_cut=sum(max(length - max_words, 0) for length in lengths),
        made_identical=len(confused),
    )
