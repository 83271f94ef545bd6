"""METEOR's own second tokenisation, which splits hyphenated words and clitics and joins acronyms."""

import re
from collections.abc import Mapping

from mirrorlab.eval.captions.ngrams import Tokens

_LETTER = "A-Za-zÀ-ÖØ-öø-ž\u0400-\u0527"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"([^0-9{_LETTER}\s.'`,‘’-]|\.{{2,}})", r" \1 "),
        (r"(?<![0-9]),|,(?![0-9])", " , "),
        ("[`‘’]", "'"),
        ("[“”]|''", ' " '),
        ("–|--", "-"),
        (rf"([0-9{_LETTER}.])-([0-9{_LETTER}])", r"\1 \2"),
        (rf"([^{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (rf"([^0-9{_LETTER}])'([{_LETTER}])", r"\1 ' \2"),
        (rf"([{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (rf"([{_LETTER}])'([{_LETTER}])", r"\1 '\2"),
        ("([0-9])'s", r"\1 's"),
    )
]
_HAS_LETTER = re.compile(f"[{_LETTER}]")


def _with_full_stop(word: str, following: str, abbreviations: Mapping[str, bool]) -> str:
    root = word[:-1]
    if "." in root and _HAS_LETTER.search(root):
        return word.replace(".", "")
    abbreviated = root in abbreviations and (not abbreviations[root] or following[:1].isdigit())
    return word if abbreviated or "a" <= following[:1] <= "z" else f"{root} ."


def normalise(tokens: Tokens, abbreviations: Mapping[str, bool]) -> Tokens:
    """`abbreviations` keep their full stop; those that map to True, only before a number."""
    letters = "".join(tokens)
    if letters.isascii() and letters.isalnum() and letters.islower():
        return tokens
    text = f" {' '.join(tokens)} "
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    words = text.split()
    for place, word in enumerate(words):
        if word.endswith(".") and word.strip("."):
            words[place] = _with_full_stop(word, "".join(words[place + 1 : place + 2]), abbreviations)
    return " ".join(words).lower().split()
