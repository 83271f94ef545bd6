"""Words, and their numbers."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import regex

from mirrorlab.common.errors import InputError

PAD, START, END, UNKNOWN = range(4)
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")

# Scripts written without spaces give one word for each letter, with its marks.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー〆]&&[\p{L}\p{N}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}]*"
# Emoji and signs such as ★, without © and °. A flag, or an emoji with its skin tone, is one word.
_SYMBOL = r"[[\p{So}\p{Extended_Pictographic}]--[\x00-\u20ff\ufffc\ufffd\p{L}\p{P}]]"
_WORD = regex.compile(rf"(?={_SYMBOL})\X|{_UNSPACED}\p{{M}}*|{_RUN}(?:['\u200c\u200d]{_RUN})*", regex.V1)
_STARTS_UNSPACED = regex.compile(_UNSPACED, regex.V1)
_STARTS_SYMBOL = regex.compile(_SYMBOL, regex.V1)
_ASCII_WORD = regex.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")
_INVISIBLE = regex.compile(r"[\u00ad\u2060\ufeff\p{Variation_Selector}]")
_LOOSE_ENDING = regex.compile(r"(?<=\w) (?=(?:'s|n't|'re|'ve|'ll)\b(?!'))")  # Flickr writes "a dog 's ball"


def tokenize(text: str) -> list[str]:
    """Lower-case words and emoji, without punctuation. An apostrophe inside a word stays.

    Scripts that are written without spaces, such as Chinese and Thai, go by character.
    """
    if text.isascii():
        text = text.lower()
        word = _ASCII_WORD
    else:
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("İ", "i").replace("’", "'")
        text = unicodedata.normalize("NFKC", text.lower())
        word = _WORD
    return word.findall(_LOOSE_ENDING.sub("", text) if "'" in text else text)


def is_unspaced(word: str) -> bool:
    """Whether it is a character of a script that is written without spaces."""
    return bool(_STARTS_UNSPACED.match(word))


def is_symbol(word: str) -> bool:
    return not word.isascii() and bool(_STARTS_SYMBOL.match(word))


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def detokenize(words: Iterable[str]) -> str:
    """Join words with spaces, except between the characters of a script that has none."""
    parts: list[str] = []
    joins = False
    for word in words:
        joined = joins
        joins = is_unspaced(word)
        parts.append(word if not parts or (joined and joins) else " " + word)
    return "".join(parts)


class Encoded(NamedTuple):
    """`ids` and `words` are aligned. `unknown` are those of `words` that became UNKNOWN; `dropped` did not fit."""

    ids: list[int]
    words: list[str]
    unknown: list[str]
    dropped: list[str]


class Vocabulary:
    """An ordered word list. The four specials come first, and are added if `words` lacks them.

    One that holds no emoji passes over them as it does over punctuation: its model has never seen one take a place.
    """

    def __init__(self, words: Iterable[str]) -> None:
        given = tuple(words)
        self.words: tuple[str, ...] = given if given[: len(SPECIALS)] == SPECIALS else SPECIALS + given
        self._ids = {word: number for number, word in enumerate(self.words)}
        self.reads_symbols = any(map(is_symbol, self.words))
        if len(self._ids) != len(self.words):
            raise InputError(f"The vocabulary lists {Counter(self.words).most_common(1)[0][0]!r} more than once.")

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int = 1) -> "Vocabulary":
        """The words used at least `min_count` times, and all emoji: commonest first, then in code-point order."""
        return cls(SPECIALS).extended(captions, min_count)

    def extended(self, captions: Iterable[str], min_count: int = 1) -> "Vocabulary":
        """This vocabulary with the new words of `captions` appended, so that every id keeps its meaning."""
        counts = Counter(word for caption in captions for word in tokenize(caption))
        new = [
            word for word, count in counts.items() if (count >= min_count or is_symbol(word)) and word not in self._ids
        ]
        return Vocabulary((*self.words, *sorted(new, key=lambda word: (-counts[word], word))))

    def encode(self, text: str, max_words: int) -> Encoded:
        """The first `max_words` words as ids, without START or END."""
        every = [word for word in tokenize(text) if self.reads_symbols or not is_symbol(word)]
        words = every[:max_words]
        unknown = list(dict.fromkeys(word for word in words if word not in self._ids))
        return Encoded([self._ids.get(word, UNKNOWN) for word in words], words, unknown, every[max_words:])

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def __len__(self) -> int:
        return len(self.words)
