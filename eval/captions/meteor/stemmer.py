"""The Snowball English stemmer in the revision that METEOR 1.5 ships.

Current Snowball releases stem some words differently, and NLTK, which agrees, takes longer to import than a
whole test set takes to score.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

_IRREGULAR = {
    **{"skis": "ski", "skies": "sky", "dying": "die", "lying": "lie", "tying": "tie", "idly": "idl"},
    **{"gently": "gentl", "ugly": "ugli", "early": "earli", "only": "onli", "singly": "singl"},
    **{word: word for word in ("sky", "news", "howe", "atlas", "cosmos", "bias", "andes")},
}
_NOT_INFLECTED = frozenset(["inning", "outing", "canning", "herring", "earring", "proceed", "exceed", "succeed"])
_DERIVATIONS = {
    **{"tional": "tion", "enci": "ence", "anci": "ance", "abli": "able", "entli": "ent", "izer": "ize"},
    **{"ization": "ize", "ational": "ate", "ation": "ate", "ator": "ate", "alism": "al", "aliti": "al"},
    **{"alli": "al", "fulness": "ful", "ousli": "ous", "ousness": "ous", "iveness": "ive", "iviti": "ive"},
    **{"biliti": "ble", "bli": "ble", "ogi": "og", "fulli": "ful", "lessli": "less", "li": ""},
}
_SECOND_DERIVATIONS = {
    **{"tional": "tion", "ational": "ate", "alize": "al", "icate": "ic", "iciti": "ic", "ical": "ic"},
    **{"ful": "", "ness": "", "ative": ""},
}
_RESIDUES = dict.fromkeys(
    (
        *("al", "ance", "ence", "er", "ic", "able", "ible", "ant", "ement"),
        *("ment", "ent", "ism", "ate", "iti", "ous", "ive", "ize", "ion"),
    ),
    "",
)
_ONLY_AFTER = {"ogi": ("l",), "li": tuple("cdeghkmnrt"), "ion": ("s", "t")}
_VOWEL = re.compile("[aeiouy]")
_SYLLABLE = re.compile("[aeiouy][^aeiouy]")
_SHORT_ENDING = re.compile("(?:[^aeiouy][aeiouy][^aeiouywxY]|^[aeiouy][^aeiouy])$")


def _region(word: str, start: int) -> int:
    found = _SYLLABLE.search(word, start)
    return found.end() if found else len(word)


def _longest(word: str, suffixes: Iterable[str]) -> str:
    return max(filter(word.endswith, suffixes), key=len, default="")


def _singular(word: str) -> str:
    word = word.removesuffix(_longest(word, ("'s'", "'s", "'")))
    if word.endswith("sses"):
        return word[:-2]
    if word.endswith(("ied", "ies")):
        return word[:-2] if len(word) > 4 else word[:-1]
    if word.endswith("s") and not word.endswith(("us", "ss")) and _VOWEL.search(word[:-2]):
        return word[:-1]
    return word


def _uninflected(word: str, first: int) -> str:
    suffix = _longest(word, ("eedly", "eed", "ingly", "edly", "ing", "ed"))
    root = word.removesuffix(suffix)
    if suffix.startswith("eed"):
        return root + "ee" if len(root) >= first else word
    if not suffix or not _VOWEL.search(root):
        return word
    if root.endswith(("bb", "dd", "ff", "gg", "mm", "nn", "pp", "rr", "tt")):
        return root[:-1]
    needs_e = root.endswith(("at", "bl", "iz")) or (len(root) == first and _SHORT_ENDING.search(root))
    return root + "e" if needs_e else root


def _replaced(word: str, table: dict[str, str], region: int) -> str:
    suffix = _longest(word, table)
    root = word.removesuffix(suffix)
    return (
        root + table[suffix] if suffix and len(root) >= region and root.endswith(_ONLY_AFTER.get(suffix, "")) else word
    )


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    if word in _IRREGULAR or len(word) < 3:
        return _IRREGULAR.get(word, word)
    word = re.sub("(^|[aeiouy])y", r"\1Y", word.removeprefix("'"))  # Y marks a consonant
    prefix = re.match("gener|commun|arsen", word)
    first = prefix.end() if prefix else _region(word, 0)
    second = _region(word, first)
    word = _singular(word)
    if word in _NOT_INFLECTED:
        return word
    word = re.sub("(?<=.[^aeiouy])[yY]$", "i", _uninflected(word, first))
    word = _replaced(word, _DERIVATIONS, first)
    word = _replaced(word, _SECOND_DERIVATIONS, second if word.endswith("ative") else first)
    word = _replaced(word, _RESIDUES, second)
    last = len(word) - 1
    silent_e = word.endswith("e") and (last >= second or (last >= first and not _SHORT_ENDING.search(word[:-1])))
    if silent_e or (word.endswith("ll") and last >= second):
        word = word[:-1]
    return word.replace("Y", "y")
