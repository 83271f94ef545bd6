"""The Snowball English stemmer in the revision that METEOR 1.5 ships. Snowball 3 stems some words differently."""

from functools import lru_cache

from snowballstemmer.english_stemmer import EnglishStemmer


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    return EnglishStemmer().stemWord(word)  # a stemmer holds its word, so threads cannot share one
