"""METEOR's five million paraphrases as a trie in arrays, cached so that it opens at once."""

import gzip
import hashlib
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import atomic, cache_dir, key_of

_CACHE_VERSION = 1


@dataclass(frozen=True)
class Paraphrases:
    """Phrase p is the one reached by `edges[p]`, which is (parent phrase + 1) * len(words) + word number."""

    vocabulary: np.ndarray  # the words, between line breaks, as UTF-8
    edges: np.ndarray  # [P], sorted
    offsets: np.ndarray  # [P + 1] where each phrase's paraphrases start in `targets`
    targets: np.ndarray  # phrase numbers, in the table's order
    digest: np.ndarray  # of the table's text

    @cached_property
    def words(self) -> dict[str, int]:
        return dict(zip(self.vocabulary.tobytes().decode("utf-8", "surrogateescape").split("\n"), count()))

    def find(self, words: np.ndarray, room: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start, length and number of each known phrase in a run of word numbers (-1 for unknown words).

        `room` is how many words are left in the sentence at each place.
        """
        starts = np.arange(len(words))
        phrases = np.full(len(words), -1)
        found = []
        for length in count(1):
            fits = room[starts] >= length
            starts = starts[fits]
            phrases = phrases[fits]
            last = words[starts + length - 1]
            wanted, which = np.unique((phrases + 1) * len(self.words) + last, return_inverse=True)
            places = np.searchsorted(self.edges, wanted)
            known = (self.edges.take(places, mode="clip") == wanted)[which] & (last >= 0)
            starts = starts[known]
            phrases = places[which[known]]
            found.append((starts, np.full(len(starts), length), phrases))
            if len(starts) == 0:
                break
        starts, lengths, phrases = map(np.concatenate, zip(*found, strict=True))
        return starts, lengths, phrases


def _read(path: Path) -> tuple[list[bytes], np.ndarray, np.ndarray, bytes]:
    """The distinct phrases, each entry's two phrase numbers, and a digest. An entry is three lines."""
    numbers: dict[bytes, int] = defaultdict(count().__next__)
    sources = []
    targets = []
    rest = b""
    digest = hashlib.sha256()
    with gzip.open(path) as file:
        while block := file.read(1 << 22) or (b"\n" if rest.count(b"\n") == 2 else b""):
            digest.update(block)
            lines = (rest + block).split(b"\n")
            whole = (len(lines) - 1) // 3 * 3
            rest = b"\n".join(lines[whole:])
            sources.append(np.fromiter(map(numbers.__getitem__, lines[1:whole:3]), np.int32))
            targets.append(np.fromiter(map(numbers.__getitem__, lines[2:whole:3]), np.int32))
    if rest.strip() or not numbers or not all(map(bytes.strip, numbers)):
        raise ValueError("an entry is incomplete")
    return list(numbers), np.concatenate(sources), np.concatenate(targets), digest.digest()[:8]


def _build(path: Path) -> Paraphrases:
    try:
        phrases, sources, targets, digest = _read(path)
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is not a whole METEOR paraphrase table: {error}.") from error
    numbers: dict[bytes, int] = defaultdict(count().__next__)
    lengths = np.array([len(phrase.split()) for phrase in phrases])
    words = np.fromiter((numbers[word] for phrase in phrases for word in phrase.split()), np.int32)
    starts = np.cumsum(lengths) - lengths
    node = np.full(len(phrases), -1)
    levels: list[np.ndarray] = []
    for depth in range(lengths.max()):
        longer = lengths > depth
        steps = (node[longer] + 1) * len(numbers) + words[starts[longer] + depth]
        level, which = np.unique(steps, return_inverse=True)
        node[longer] = which + sum(map(len, levels))
        levels.append(level)
    edges = np.concatenate(levels)
    node = node.astype(np.int32)
    sources = node[sources]
    return Paraphrases(
        vocabulary=np.frombuffer(b"\n".join(numbers), np.uint8),
        edges=edges,
        offsets=np.append(0, np.cumsum(np.bincount(sources, minlength=len(edges)))).astype(np.int32),
        targets=node[targets][np.argsort(sources, kind="stable")],
        digest=np.frombuffer(digest, np.uint8),
    )


def load_paraphrases(path: Path) -> Paraphrases:
    """From the cache where it is whole; a cache that cannot be written costs only time."""
    stat = path.stat()
    name = f"paraphrases-{key_of(_CACHE_VERSION, str(path.resolve()), stat.st_size, stat.st_mtime_ns)}.npz"
    try:
        with (cache_dir("meteor") / name).open("rb") as file, np.load(file, allow_pickle=False) as saved:
            return Paraphrases(**saved)
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile):
        log.info("Indexing METEOR's paraphrase table; this is done once.")
    table = _build(path)
    try:
        with atomic(cache_dir("meteor") / name) as scratch, scratch.open("wb") as out:
            np.savez(out, **vars(table))
    except OSError as error:
        log.warning("The index cannot be kept (%s). Set MIRRORLAB_CACHE to a folder you can write to.", error)
    return table
