"""Which of the cycle's measures are taken, and how. Importing this loads no torch."""

from typing import Annotated

from pydantic import Field

from mirrorlab.common import counts
from mirrorlab.common.errors import InputError, unknown
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.training.settings import Settings

MEASURES = ("cheating", "drift", "swaps", "best_of", "interpolation")


class CycleOptions(Settings):
    measures: tuple[str, ...] = ("cheating", "drift", "swaps")
    samples: Annotated[int, Field(ge=2, le=counts.SAMPLES)] = 200  # test examples
    rounds: Annotated[int, Field(ge=1, le=counts.ROUNDS)] = 4
    best_of: Annotated[int, Field(ge=2, le=counts.BEST_OF)] = 4
    swaps: tuple[tuple[str, ...], ...] = ()  # groups of words that can stand for each other; by default colours

    def unused(self) -> dict[str, str]:
        """The options that were given for a measure that is not taken, each with that measure."""
        served = {"rounds": "drift", "best_of": "best_of", "swaps": "swaps"}
        return {name: one for name, one in served.items() if name in self.model_fields_set and one not in self.measures}

    def check(self) -> None:
        for name in self.measures:
            if name not in MEASURES:
                raise unknown("measure", name, MEASURES)
        for group in self.swaps:
            words = [tuple(tokenize(word)) for word in group]
            if len(set(words)) < 2 or any(len(word) != 1 for word in words):
                raise InputError(f"A group of words to swap needs two or more single words; got {list(group)}.")
