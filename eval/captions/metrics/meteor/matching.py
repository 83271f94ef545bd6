"""Every way in which a candidate's words may match a reference's: exactly, by stem, as synonyms or as paraphrases."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from mirrorlab.eval.captions.metrics.meteor.arrays import join, spread
from mirrorlab.eval.captions.metrics.meteor.language import Language
from mirrorlab.eval.captions.metrics.meteor.paraphrases import Paraphrases
from mirrorlab.eval.captions.metrics.meteor.stemmer import stem
from mirrorlab.eval.captions.metrics.wordnet import WordNet
from mirrorlab.eval.captions.ngrams import Tokens

EXACT, STEM, SYNONYM, PARAPHRASE = range(4)


class Side:
    """The S sentences of one side of a batch as one run of T words."""

    def __init__(self, sentences: Sequence[Tokens], images: np.ndarray, numbers: dict[str, int]) -> None:
        self.owner = images  # [S]
        self.lengths = np.array([len(sentence) for sentence in sentences])  # [S]
        self.starts = np.cumsum(self.lengths) - self.lengths  # [S]
        self.words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), np.int64)  # [T]
        self.sentence, self.place = spread(np.zeros_like(self.lengths), self.lengths)  # [T]
        self.image = images[self.sentence]  # [T]


class Batch:
    """A pair is a reference with its image's candidate, and has the reference's number."""

    def __init__(self, candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> None:
        flat = list(chain.from_iterable(references))
        self.vocabulary = list(dict.fromkeys(chain.from_iterable([*candidates, *flat])))
        numbers = {word: number for number, word in enumerate(self.vocabulary)}
        owner = np.repeat(np.arange(len(candidates)), [len(group) for group in references])
        self.ours = Side(candidates, np.arange(len(candidates)), numbers)
        self.theirs = Side(flat, owner, numbers)
        self.identical = np.array([candidates[n] == tokens for n, tokens in zip(owner.tolist(), flat, strict=True)])


class Matches(NamedTuple):
    """[M] each. Starts are places in a side's run of words."""

    our_start: np.ndarray
    our_length: np.ndarray
    their_start: np.ndarray
    their_length: np.ndarray
    stage: np.ndarray

    def take(self, which: np.ndarray) -> "Matches":
        return Matches(*(column[which] for column in self))


def _of_words(ours: np.ndarray, theirs: np.ndarray, stage: int) -> Matches:
    one = np.ones_like(ours)
    return Matches(ours, one, theirs, one, stage * one)


def _keys(images: np.ndarray, items: np.ndarray) -> np.ndarray:
    return images.astype(np.int64) << 32 | items


def _by_stem(batch: Batch, stemmed: bool) -> list[Matches]:
    ours = batch.ours
    theirs = batch.theirs
    numbers: dict[str, int] = {}
    stems = np.array([numbers.setdefault(stem(w) if stemmed else w, len(numbers)) for w in batch.vocabulary], np.int64)
    i, j = join(_keys(ours.image, stems[ours.words]), _keys(theirs.image, stems[theirs.words]))
    same = ours.words[i] == theirs.words[j]
    return [_of_words(i[same], j[same], EXACT), _of_words(i[~same], j[~same], STEM)]


def _by_synonym(batch: Batch, wordnet: WordNet) -> Matches:
    ours = batch.ours
    theirs = batch.theirs
    size = max(len(batch.vocabulary), 1)
    sets = [wordnet.synsets(word) for word in batch.vocabulary]
    holder = np.repeat(np.arange(len(sets)), np.fromiter(map(len, sets), np.int64))
    synsets = np.fromiter(chain.from_iterable(sets), np.int64)
    left, right = (holder[which] for which in join(synsets, synsets))
    word, synonym = np.divmod(np.unique((left * size + right)[left != right]), size)
    i, link = join(ours.words, word)
    found, j = join(_keys(ours.image[i], synonym[link]), _keys(theirs.image, theirs.words))
    return _of_words(i[found], j, SYNONYM)


def _links(table: Paraphrases, sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table's entries that lead from one of `sources` to one of `targets`, in the table's order."""
    sources = np.unique(sources)
    owner, entries = spread(table.offsets[sources], table.offsets[sources + 1] - table.offsets[sources])
    wanted = np.zeros(len(table.edges), bool)
    wanted[targets] = True
    reached = table.targets[entries]
    kept = wanted[reached]
    return sources[owner[kept]], reached[kept]


def _by_paraphrase(batch: Batch, table: Paraphrases) -> list[Matches]:
    """Paraphrases of the reference's phrases, then of the candidate's, each in the order the jar finds them."""
    numbers = np.array([table.words.get(word, -1) for word in batch.vocabulary], np.int64)
    (our_start, our_length, ours), (their_start, their_length, theirs) = (
        table.find(numbers[side.words], side.lengths[side.sentence] - side.place) for side in (batch.ours, batch.theirs)
    )
    their_keys = _keys(batch.theirs.image[their_start], theirs)
    by_place = np.argsort(our_start, kind="stable")  # keeps the searches below local
    our_start = our_start[by_place]
    our_length = our_length[by_place]
    ours = ours[by_place]
    directions = []
    for from_reference in (True, False):
        our_end, their_end = _links(table, theirs, ours)[::-1] if from_reference else _links(table, ours, theirs)
        i, link = join(ours, our_end)
        found, j = join(_keys(batch.ours.image[our_start[i]], their_end[link]), their_keys)
        i = i[found]
        link = link[found]
        order = np.lexsort((i, link, their_length[j]) if from_reference else (link, i))
        stage = np.full(len(i), PARAPHRASE)
        directions.append(Matches(our_start[i], our_length[i], their_start[j], their_length[j], stage).take(order))
    return directions


def find_matches(batch: Batch, language: Language) -> Matches:
    """Sorted by their start in the reference. The order at one start matters: it breaks the search's ties."""
    stages = _by_stem(batch, language.english)
    if language.wordnet is not None:
        stages.append(_by_synonym(batch, language.wordnet))
    if language.paraphrases is not None:
        stages += _by_paraphrase(batch, language.paraphrases)
    matches = Matches(*map(np.concatenate, zip(*stages, strict=True)))
    matches = matches.take((matches.stage == EXACT) | ~batch.identical[batch.theirs.sentence[matches.their_start]])
    return matches.take(np.argsort(matches.their_start, kind="stable"))
