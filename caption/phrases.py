"""Noun phrases and what connects them, told from how the training captions use each word. No parser is needed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mirrorlab.caption.words import DETERMINERS, FUNCTION_WORDS
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import END, PAD, Vocabulary, tokenize

BEFORE_CONTENT = 0.8  # the least share of an attribute's uses
AFTER_ATTRIBUTE = 0.15  # the least share of a noun's uses
OTHER, DETERMINER, ATTRIBUTE, NOUN = range(4)

Ids = tuple[int, ...]


def captions_of(examples: Sequence[Example]) -> list[list[str]]:
    return [tokenize(caption) for example in examples for caption in example.captions]


def attribute_words(captions: Sequence[Sequence[str]]) -> set[str]:
    """Those that mostly stand right before another content word, as articles, numbers and adjectives do."""
    uses = Counter(word for words in captions for word in words)
    pairs = (pair for words in captions for pair in pairwise(words))
    before = Counter(word for word, following in pairs if following not in FUNCTION_WORDS and following[-3:] != "ing")
    return {word for word in uses.keys() - FUNCTION_WORDS if before[word] >= BEFORE_CONTENT * uses[word]} | DETERMINERS


def word_classes(captions: Sequence[Sequence[str]]) -> dict[str, int]:
    """A noun is a content word that often follows a determiner or an attribute."""
    attributes = attribute_words(captions)
    uses = Counter(word for words in captions for word in words)
    after = Counter(word for words in captions for earlier, word in pairwise(words) if earlier in attributes)
    nouns = (word for word in uses.keys() - FUNCTION_WORDS if after[word] >= AFTER_ATTRIBUTE * uses[word])
    return dict.fromkeys(nouns, NOUN) | dict.fromkeys(attributes, ATTRIBUTE) | dict.fromkeys(DETERMINERS, DETERMINER)


def noun_phrases(classes: Sequence[int]) -> list[slice]:
    """Each is determiners, then attributes, then at least one noun."""
    found = []
    start = 0
    for position, (own, following) in enumerate(pairwise([*classes, OTHER]), 1):
        if own == NOUN and following != NOUN:
            found.append(slice(start, position))
        if own == OTHER or following < own:
            start = position
    return found


class Chunks(NamedTuple):
    """A caption is `connectors[0]`, `phrases[0]`, `connectors[1]` and so on. A connector may be empty."""

    phrases: list[Ids]
    connectors: list[Ids]  # one more than the phrases


class Chunker(nn.Module):
    classes: Tensor  # [V]

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.register_buffer("classes", torch.full((len(vocabulary),), NOUN))

    def prepare(self, examples: Sequence[Example]) -> list[Chunks]:
        """Learns the words' classes, and returns the examples' captions in chunks."""
        captions = captions_of(examples)
        classes = word_classes(captions)
        self.classes.copy_(torch.tensor([classes.get(word, OTHER) for word in self.vocabulary.words]))
        return self(self.vocabulary.encode(" ".join(words), len(words)).ids for words in captions)

    def forward(self, captions: Iterable[Sequence[int]]) -> list[Chunks]:
        """Padding and the end token are passed over."""
        classes = self.classes.tolist()
        chunked = []
        for ids in (unpadded(row) for row in captions):
            spans = noun_phrases([classes[word] for word in ids])
            edges = [0, *(edge for span in spans for edge in (span.start, span.stop)), len(ids)]
            between = [ids[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
            chunked.append(Chunks([ids[span] for span in spans], between))
        return chunked


def unpadded(ids: Iterable[int]) -> Ids:
    return tuple(word for word in ids if word not in (PAD, END))


def padded(rows: Sequence[Ids], count: int, length: int) -> Tensor:
    """[count, length]. Rows beyond those given are all padding."""
    return torch.tensor([[*row, *[PAD] * (length - len(row))] for row in [*rows, *[()] * count][:count]])


def numbered(table: Tensor) -> dict[Ids, int]:
    """The first row of each distinct phrase in a `padded` table."""
    return {unpadded(row): number for number, row in reversed([*enumerate(table.tolist())])}
