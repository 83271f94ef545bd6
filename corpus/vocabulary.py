"""Words, and their numbers."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import regex

from mirrorlab.corpus.errors import InputError

PAD, START, END, UNKNOWN = range(4)
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")

# Scripts written without spaces give one word for each letter, with its marks.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー〆]&&[\p{L}\p{N}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}]*"
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|{_RUN}(?:['\u200c\u200d]{_RUN})*", regex.V1)
_STARTS_UNSPACED = regex.compile(_UNSPACED, regex.V1)
_ASCII_WORD = regex.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")
_INVISIBLE = regex.compile(r"[\u00ad\u2060\ufeff\p{Variation_Selector}]")
_LOOSE_ENDING = regex.compile(r"(?<=\w) (?=(?:'s|n't|'re|'ve|'ll)\b(?!'))")  # Flickr writes "a dog 's ball"


def tokenize(text: str) -> list[str]:
    """Lower-case words without punctuation; an apostrophe inside a word stays. Chinese and Japanese go by character."""
    if text.isascii():
        text = text.lower()
        word = _ASCII_WORD
    else:
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("İ", "i").replace("’", "'")
        text = unicodedata.normalize("NFKC", text.lower())
        word = _WORD
    return word.findall(_LOOSE_ENDING.sub("", text) if "'" in text else text)


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def detokenize(words: Iterable[str]) -> str:
    """Join words with spaces, except between the characters of a script that has none."""
    parts: list[str] = []
    joins = False
    for word in words:
        joined = joins
        joins = bool(_STARTS_UNSPACED.match(word))
        parts.append(word if not parts or (joined and joins) else " " + word)
    return "".join(parts)


class Encoded(NamedTuple):
    """`ids` and `words` are aligned. `unknown` are those of `words` that became UNKNOWN; `dropped` did not fit."""

    ids: list[int]
    words: list[str]
    unknown: list[str]
    dropped: list[str]


class Vocabulary:
    """An ordered word list. The four specials come first, and are added if `words` lacks them."""

    def __init__(self, words: Iterable[str]) -> None:
        given = tuple(words)
        self.words: tuple[str, ...] = given if given[: len(SPECIALS)] == SPECIALS else SPECIALS + given
        self._ids = {word: number for number, word in enumerate(self.words)}
        if len(self._ids) != len(self.words):
            raise InputError(f"The vocabulary lists {Counter(self.words).most_common(1)[0][0]!r} more than once.")

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int = 1) -> "Vocabulary":
        """The words used at least `min_count` times: commonest first, then in code-point order."""
        return cls(SPECIALS).extended(captions, min_count)

    def extended(self, captions: Iterable[str], min_count: int = 1) -> "Vocabulary":
        """This vocabulary with the new words of `captions` appended, so that every id keeps its meaning."""
        counts = Counter(word for caption in captions for word in tokenize(caption))
        new = [word for word, count in counts.items() if count >= min_count and word not in self._ids]
        return Vocabulary((*self.words, *sorted(new, key=lambda word: (-counts[word], word))))

    def encode(self, text: str, max_words: int) -> Encoded:
        """The first `max_words` words as ids, without START or END."""
        every = tokenize(text)
        words = every[:max_words]
        unknown = list(dict.fromkeys(word for word in words if word not in self._ids))
        return Encoded([self._ids.get(word, UNKNOWN) for word in words], words, unknown, every[max_words:])

    def decode(self, ids: Iterable[int]) -> str:
        """The text up to the first END, without PAD and START."""
        words = []
        for number in map(int, ids):
            if number == END:
                break
            if number not in (PAD, START):
                words.append(self.words[number])
        return detokenize(words)

    def __len__(self) -> int:
        return len(self.words)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.words == other.words

    def __hash__(self) -> int:
        return hash(self.words)
