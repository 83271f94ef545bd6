"""The word list in captions.pickle, and whether it is the one that a text encoder was trained with."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.io.pickles import read_pickle
from mirrorlab.runs.importing.files import Network

INITIAL_RANGE = 0.1  # of the official embedding's uniform start
FEWEST_WITNESSES = 10
ADVICE = "Use the captions.pickle that came with the checkpoint; one that was built again has other ids."


@dataclass(frozen=True)
class Words:
    path: Path
    by_id: Sequence[str]
    untrained: Sequence[int]  # the ids that only test captions use


def read_words(path: Path) -> Words:
    """The file holds the training captions and the test captions as ids, then id to word, then word to id."""
    try:
        train, test, words, ids = read_pickle(path)[:4]
        by_id = [words[number] for number in range(len(words))]
        trained = set(chain.from_iterable(train))
        tested = set(chain.from_iterable(test))
        disputed = [number for number, word in enumerate(by_id) if ids.get(word) != number]
        by_id = [word.decode() if isinstance(word, bytes) else word for word in by_id]
        if not all(isinstance(word, str) for word in by_id):
            raise TypeError
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError):
        raise InputError(
            f"{path} is not a captions.pickle, which holds two lists of captions and two tables of words."
        ) from None
    if disputed:
        raise InputError(f"The two tables of {path} disagree on the id of {by_id[disputed[0]]!r}. {ADVICE}")
    if not (trained | tested) <= set(range(len(by_id))):
        raise InputError(f"The captions in {path} use ids beyond its {len(by_id):,} words. {ADVICE}")
    return Words(path, by_id, sorted(tested - trained))


def check_words(words: Words, text: Network) -> None:
    """Beyond its size: words outside the training captions got no gradient, so their rows must be as they began."""
    rows = text.size("encoder.weight", 0)
    if rows != len(words.by_id):
        raise InputError(
            f"{text.path} was trained with {rows:,} words, but {words.path} has {len(words.by_id):,}. {ADVICE}"
        )
    untouched = text["encoder.weight"].reshape(rows, -1).abs().amax(dim=1) <= INITIAL_RANGE
    witnesses = len(words.untrained)
    agreeing = int(untouched[list(words.untrained)].sum())
    if FEWEST_WITNESSES <= witnesses <= untouched.sum() and 2 * agreeing < witnesses:
        raise InputError(
            f"{words.path} has the right number of words, in another order: {text.path} has learned "
            f"{witnesses - agreeing:,} of the {witnesses:,} ids that its training captions never use. {ADVICE}"
        )
