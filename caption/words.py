"""The little English that captioners with a detector or with attributes need."""

import re

from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary

_FUNCTION = """a an the and or of with in on at to for from by is are was were be has have its their his her this that
    these those there it he she they as while who some into onto over under up down off out through near next one two
    three four five several many other another each"""
FUNCTION_WORDS = frozenset(_FUNCTION.split())
DETERMINERS = frozenset(("a", "an", "the", "one", "two", "three", "four", "five", "several", "many", "some"))
_IRREGULAR = {
    **{"person": "people", "man": "men", "woman": "women", "child": "children", "foot": "feet", "tooth": "teeth"},
    **{"mouse": "mice", "goose": "geese", "knife": "knives", "leaf": "leaves", "shelf": "shelves", "scarf": "scarves"},
    **{"tomato": "tomatoes", "potato": "potatoes"},
    **{word: word for word in ("sheep", "deer", "fish", "cattle")},
}


def content_words(vocabulary: Vocabulary) -> dict[str, int]:
    """With their ids, the commonest first."""
    words = enumerate(vocabulary.words)
    return {word: number for number, word in words if number >= len(SPECIALS) and word not in FUNCTION_WORDS}


def is_plural(name: str) -> bool:
    word = name.rpartition(" ")[2]
    return (word in _IRREGULAR.values() and word not in _IRREGULAR) or bool(re.search("[^sui]s$|^skis$", word))


def plural(name: str) -> str:
    """Of a noun, or of a name's last word."""
    start, space, word = name.rpartition(" ")
    if is_plural(word):
        return name
    ending = "es" if word.endswith(("s", "x", "ch", "sh")) else "s"
    return start + space + _IRREGULAR.get(word, re.sub("(?<=[^aeiou])y$", "ie", word) + ending)
