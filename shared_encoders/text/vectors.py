"""Files of sentence vectors, keyed by caption."""

import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.text import read_text
from mirrorlab.corpus.io.pickles import read_pickle, read_pickled_arrays
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.training.checkpoints import load_tensors, save_tensors

Array = NDArray[Any]
TEXT_FOLDERS = ("text", "text_c10")


@dataclass(frozen=True, eq=False)
class SentenceVectors:
    """Captions are told apart by their words alone, not by case or punctuation."""

    captions: Sequence[str]  # sorted; each is its words, with spaces between
    table: Tensor  # [captions, D]

    @classmethod
    def of(cls, captions: Iterable[str], table: Tensor) -> Self:
        """A caption that is listed twice keeps its first vector."""
        rows: dict[str, int] = {}
        for row, caption in enumerate(captions):
            rows.setdefault(" ".join(tokenize(caption)), row)
        keys = sorted(rows.keys() - {""})
        return cls(keys, table[[rows[key] for key in keys]])

    @property
    def width(self) -> int:
        return self.table.shape[1]

    def find(self, words: Sequence[str], cut: bool = False) -> int | None:
        """The caption's row. One that may have been `cut` short takes that of the first caption that begins so."""
        key = " ".join(words)
        row = bisect_left(self.captions, key)
        found = self.captions[row] if row < len(self.captions) else ""
        return row if found == key or (cut and found.startswith(key + " ")) else None

    def save(self, path: Path) -> None:
        save_tensors(path, {"vectors": self.table}, self.captions)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def read_vectors(path: Path) -> SentenceVectors:
    """From .npz, .npy, StackGAN's pickle, or the copy that a run keeps."""
    if not path.is_file():
        raise InputError(f"The sentence vectors {path} {'must be a file' if path.exists() else 'do not exist'}.")
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        tensors, kept = load_tensors(path)
        if isinstance(kept, list) and "vectors" in tensors:
            return SentenceVectors(kept, tensors["vectors"])
    if suffix not in (".npz", ".npy", ".pickle", ".pkl"):
        raise InputError(f"{path} is no file of sentence vectors. Give .npz, .npy or StackGAN's .pickle.")
    captions, table = _from_numpy(path) if suffix in (".npz", ".npy") else _from_stackgan(path)
    if table.ndim != 2 or table.dtype.kind not in "fiu" or not table.size:
        raise InputError(f"{path} must hold a row of numbers for each caption, not {table.dtype} {list(table.shape)}.")
    if len(table) != len(captions):
        raise InputError(f"{path} has {len(table):,} vectors for {len(captions):,} captions.")
    vectors = SentenceVectors.of(captions, torch.from_numpy(table.astype(np.float32, copy=False)))
    if not vectors.captions:
        raise InputError(f"No caption of {path} has any words.")
    if not (finite := vectors.table.isfinite().all(dim=1)).all():
        raise InputError(f"In {path}, the vector of {vectors.captions[finite.tolist().index(False)]!r} is not finite.")
    return vectors


def _lines(path: Path) -> list[str]:
    return [line for line in read_text(path).split("\n") if line.strip()]


def _from_numpy(path: Path) -> tuple[list[str], Array]:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            arrays = stored if isinstance(stored, np.ndarray) else {name: stored[name] for name in stored.files}
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, is no NumPy file, or holds Python objects, which are never loaded. "
            "Save captions as np.array(captions, dtype=str)."
        ) from error
    if isinstance(arrays, np.ndarray):
        if not path.with_suffix(".txt").is_file():
            raise InputError(f"{path} needs its captions beside it in {path.stem}.txt, one a line.")
        return _lines(path.with_suffix(".txt")), arrays
    if not {"captions", "vectors"} <= arrays.keys():
        raise InputError(f"{path} must hold the arrays `captions` and `vectors`; it has {', '.join(arrays) or 'none'}.")
    if arrays["captions"].dtype.kind not in "SU" or arrays["captions"].ndim != 1:
        raise InputError(f"In {path}, `captions` must be a list of texts.")
    return list(map(_text, arrays["captions"].tolist())), arrays["vectors"]


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _from_stackgan(path: Path) -> tuple[list[str], Array]:
    """DATA/SPLIT/NAME.pickle holds [images, captions, D], in the order of filenames.pickle. All splits are read."""
    root = path.absolute().parent.parent
    texts = {file.stem: file for folder in TEXT_FOLDERS for file in (root / folder).rglob("*.txt")}
    if not texts or not path.with_name("filenames.pickle").is_file():
        raise InputError(
            f"{path} does not say which captions its vectors belong to. Leave it in the data's train/ folder, beside "
            f"filenames.pickle, with the captions in {root / TEXT_FOLDERS[0]}."
        )
    others = [split / path.name for split in sorted(root.iterdir()) if split.name != path.absolute().parent.name]
    captions = []
    tables = []
    uncaptioned = 0
    for file in (path, *filter(Path.is_file, others)):
        keys = read_pickle(file.with_name("filenames.pickle"))
        arrays = read_pickled_arrays(file)
        if not isinstance(keys, list | tuple) or len(keys) != len(arrays):
            raise InputError(f"{file} has vectors for {len(arrays):,} images, unlike filenames.pickle beside it.")
        for key, array in zip(map(_text, keys), arrays, strict=True):
            if (stem := key.rpartition("/")[2]) not in texts:
                uncaptioned += 1
                continue
            lines = _lines(texts[stem])
            tables.append(array)
            if array.ndim != 2 or array.shape[1] != tables[0].shape[1]:
                raise InputError(f"In {file}, the vectors of {key} have the shape {list(array.shape)}.")
            if len(lines) < len(array):
                raise InputError(f"{file} has {len(array)} vectors for {key}, which has {len(lines)} captions.")
            captions += lines[: len(array)]
    if not tables:
        raise InputError(f"None of the images that {path} has vectors for has a caption file in {root}.")
    if uncaptioned:
        log.warning("%s has no caption files for %d images, so their vectors are left out.", root, uncaptioned)
    return captions, np.concatenate(tables)
