"""The beam search that picks one alignment for each pair, run on all pairs of a batch in step.

It walks along the references and prefers coverage, then fewer chunks, then a shorter distance. Two habits of the
jar decide scores and are kept: an inexact match covers half its words, rounded down; and a path is charged the
distances of the matches tried before its own.
"""

from typing import NamedTuple

import numpy as np

from mirrorlab.eval.captions.metrics.meteor.arrays import group_starts, spread
from mirrorlab.eval.captions.metrics.meteor.matching import EXACT, Batch, Matches

BEAM = 40
_CLOSED = -1


class _Moves(NamedTuple):
    """[M + 1] what taking each match does to a path. The last move passes over a word."""

    start: np.ndarray  # in the candidate
    end: np.ndarray
    reach: np.ndarray  # the first place in the reference after the match
    coverage: np.ndarray
    distance: np.ndarray
    words: np.ndarray  # [M + 1, W] the candidate's words that it uses, as bits


class _Paths(NamedTuple):
    """[B] partial alignments, by pair."""

    pair: np.ndarray
    coverage: np.ndarray
    chunks: np.ndarray  # those closed so far
    distance: np.ndarray
    reach: np.ndarray
    end: np.ndarray  # of the open chunk in the candidate, or _CLOSED
    words: np.ndarray  # [B, W]


def _moves(batch: Batch, matches: Matches) -> _Moves:
    ours = batch.ours.place[matches.our_start]
    theirs = batch.theirs.place[matches.their_start]
    words = np.zeros((len(ours) + 1, batch.ours.lengths.max() // 63 + 1), np.int64)
    match, place = spread(ours, matches.our_length)
    np.add.at(words, (match, place // 63), 1 << place % 63)
    coverage = np.where(matches.stage == EXACT, 2, matches.our_length // 2 + matches.their_length // 2)
    return _Moves(
        start=np.append(ours, _CLOSED),
        end=np.append(ours + matches.our_length, _CLOSED),
        reach=np.append(theirs + matches.their_length, 0),
        coverage=np.append(coverage, 0),
        distance=np.append(np.abs(ours - theirs), 0),
        words=words,
    )


def _certain(batch: Batch, matches: Matches) -> np.ndarray:
    """[M] whether a match shares no word with any other of its pair, so that every path takes it."""
    pair = batch.theirs.sentence[matches.their_start]
    our_starts = pair * batch.ours.lengths.max() + batch.ours.place[matches.our_start]
    contested = np.zeros(len(pair), bool)
    for starts, lengths in ((our_starts, matches.our_length), (matches.their_start, matches.their_length)):
        match, word = spread(starts, lengths)
        contested[match[np.bincount(word)[word] > 1]] = True
    return ~contested


def _ranked(pair: np.ndarray, coverage: np.ndarray, chunks: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The stable order of paths, best first within each pair."""
    key = (pair * (coverage.max() + 1) + coverage.max() - coverage) * (chunks.max() + 1) + chunks
    span = int(distance.max()) + 1
    if (int(key.max()) + 1) * span >= 1 << 63:
        return np.lexsort((distance, key))
    return np.argsort(key * span + distance, kind="stable")


def _extend(
    paths: _Paths, moves: _Moves, parent: np.ndarray, move: np.ndarray, place: int, width: np.ndarray
) -> tuple[_Paths, np.ndarray, np.ndarray]:
    """The best `width[pair]` of the paths that the moves lead to, with the parent and the move of each."""
    inside = (paths.reach > place)[parent]  # still within a match of several words
    before = paths.end[parent]
    pair = paths.pair[parent]
    coverage = paths.coverage[parent] + moves.coverage[move]
    chunks = paths.chunks[parent] + (~inside & (before != _CLOSED) & (before != moves.start[move]))
    tried = np.cumsum(moves.distance[move]) - moves.distance[move]
    distance = paths.distance[parent] + tried - tried[group_starts(parent)]
    order = _ranked(pair, coverage, chunks, distance)
    kept = order[np.arange(len(pair)) - group_starts(pair) < width[pair]]
    parent = parent[kept]
    move = move[kept]
    extended = _Paths(
        pair[kept],
        coverage[kept],
        chunks[kept],
        distance[kept],
        reach=np.maximum(paths.reach[parent], moves.reach[move]),
        end=np.where(inside[kept], before[kept], moves.end[move]),
        words=paths.words[parent] | moves.words[move],
    )
    return extended, parent, move


def align(batch: Batch, matches: Matches) -> tuple[Matches, np.ndarray]:
    """The chosen matches, and [R] the number of chunks that they form in each pair."""
    theirs = batch.theirs
    moves = _moves(batch, matches)
    passing = len(matches.stage)
    options = np.bincount(matches.their_start, minlength=len(theirs.words) + 1)  # the last word is "past the end"
    first_option = np.cumsum(options) - options
    may_pass = np.ones(len(options), bool)
    may_pass[matches.their_start[_certain(batch, matches)]] = False

    pairs = np.arange(len(theirs.lengths))
    zero = np.zeros_like(pairs)
    paths = _Paths(pairs, zero, zero, zero, zero, zero + _CLOSED, moves.words[zero + passing])
    history = []
    for place in range(theirs.lengths.max() + 1):  # the step past a reference's end closes its last chunk
        going = place < theirs.lengths
        word = np.where(paths.reach > place, -1, np.where(going, theirs.starts + place, -1)[paths.pair])
        parent, move = spread(first_option[word], options[word] + may_pass[word])
        move[move == (first_option + options)[word][parent]] = passing
        free = ~(paths.words[parent] & moves.words[move]).any(axis=1)
        paths, parent, move = _extend(paths, moves, parent[free], move[free], place, np.where(going, BEAM, 1))
        history.append((parent.astype(np.int32), move.astype(np.int32)))

    path: np.ndarray = pairs
    taken = []
    for parent, move in reversed(history):
        taken.append(move[path])
        path = parent[path]
    chosen = np.concatenate(taken)
    return matches.take(chosen[chosen != passing]), paths.chunks
