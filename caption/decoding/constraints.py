"""Words that a caption must hold, as the finite-state machine of constrained beam search (Anderson et al. 2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.vocabulary import tokenize

MOST_PHRASES = 3
MOST_WORDS = 3
Phrase = tuple[frozenset[str], ...]
"""Its words in order, each as the forms that it may take."""


@dataclass(frozen=True)
class Constraints:
    phrases: tuple[Phrase, ...] = ()
    needed: int = 0  # how many of them a caption must hold

    @classmethod
    def every(cls, texts: Sequence[str], forms: Mapping[str, Sequence[str]]) -> Self:
        """All of these phrases. A word may take its `forms`, or those listed as in "panda|pandas"."""
        phrases = tuple(dict.fromkeys(_phrase(text, forms) for text in texts))
        if len(phrases) > MOST_PHRASES:
            raise InputError(f"A caption can be made to include {MOST_PHRASES} phrases, not {len(phrases)}.")
        return cls(phrases, len(phrases))

    @property
    def words(self) -> list[str]:
        return sorted({form for phrase in self.phrases for word in phrase for form in word})


def _phrase(text: str, forms: Mapping[str, Sequence[str]]) -> Phrase:
    if not isinstance(text, str):
        raise InputError(f"A phrase to include must be text, not {type(text).__name__}.")
    words: list[frozenset[str]] = []
    for part in text.split():
        options = [tokens for tokens in map(tokenize, part.split("|")) if tokens]
        if len({len(tokens) for tokens in options}) > 1:
            raise InputError(f"The forms in {part!r} must have the same number of words.")
        for choices in zip(*options, strict=True):
            words.append(frozenset(form for word in choices for form in (word, *forms.get(word, ()))))
    if not 1 <= len(words) <= MOST_WORDS:
        raise InputError(f"A phrase to include has 1 to {MOST_WORDS} words, but {text!r} has {len(words)}.")
    return tuple(words)


@dataclass(frozen=True)
class Machine:
    """State 0 is the start. Three needed words give the eight main states; a phrase under way adds others."""

    tokens: list[int]  # those that occur in a phrase
    moves: list[list[int]]  # [S][len(tokens) + 1]: the state after each of them, and after any other token
    met: list[int]  # [S]: how many phrases are held, counted up to the number needed


def machine_of(constraints: Constraints, ids: Mapping[str, int]) -> Machine:
    """A state is the set of phrases held, with every beginning of another that the last words make.

    So a broken phrase falls back to its main state, unless the word that broke it begins a phrase itself.
    """
    phrases = constraints.phrases
    words = constraints.words
    Position = tuple[frozenset[int], frozenset[tuple[int, int]]]  # held; (phrase, how many of its words were just said)

    def after(position: Position, word: str | None) -> Position:
        held, begun = position
        going = [*begun, *((number, 0) for number in range(len(phrases)))]
        gone = {(number, said + 1) for number, said in going if word in phrases[number][said]}
        held |= {number for number, said in gone if said == len(phrases[number])}
        if len(held) >= constraints.needed:  # further phrases change nothing, so all such states are one
            return frozenset(range(len(phrases))), frozenset()
        return held, frozenset(part for part in gone if part[0] not in held)

    positions = [after((frozenset(), frozenset()), None)]
    moves = []
    for position in positions:  # the list grows as states are found
        following = [after(position, word) for word in (*words, None)]
        positions += [new for new in dict.fromkeys(following) if new not in positions]
        moves.append([positions.index(new) for new in following])
    return Machine([ids[word] for word in words], moves, [min(len(held), constraints.needed) for held, _ in positions])


FREE = Machine([], [[0]], [0])
"""No constraint: plain beam search."""
