"""A run as one safetensors file: its index and weights, without checkpoints, logs or reports."""

import hashlib
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from torch import Tensor

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.io.files import cache_dir, write_json
from mirrorlab.runs.folder import INDEX, REDESCRIBER, TRAINED_ON, VECTORS, Run
from mirrorlab.training.checkpoints import load_tensors, save_tensors, tensor_bytes
from mirrorlab.training.trainer import under

FORMAT = 1
MARK = "mirrorlab_export"


def pack(run: Run, weights: Mapping[str, Mapping[str, Tensor]]) -> bytes:
    """`weights` replace the stored ones of those components."""
    tensors: dict[str, Tensor] = {}
    files: dict[str, Any] = {}
    indexes = {}
    runs = [run, *([Run.open(run.path / REDESCRIBER)] if (run.path / REDESCRIBER / INDEX).is_file() else [])]
    for one in runs:
        indexes[(one.path / INDEX).relative_to(run.path).as_posix()] = _shared_index(one)
        for path in sorted(
            [*one.path.glob("components/*.safetensors"), *one.path.glob(VECTORS), *one.path.glob(TRAINED_ON)]
        ):
            name = path.relative_to(run.path).as_posix()
            stored, files[name] = load_tensors(path)
            current = weights.get(path.stem, stored) if one is run else stored
            tensors |= {f"{name}:{key}": tensor.clone() for key, tensor in current.items()}
    return tensor_bytes(tensors, {MARK: FORMAT, "indexes": indexes, "files": files})


def _shared_index(run: Run) -> dict[str, Any]:
    """Of the data's place, only the last name is kept."""
    index = run.index.model_dump(mode="json")
    if place := index["data"]["path"]:
        index["data"]["path"] = PurePath(place).name
    return index


def unpacked(file: Path, name: str) -> Path:
    """The run's folder in the cache. Its index comes last, so half a folder is never taken for a whole one."""
    with file.open("rb") as stream:
        folder = cache_dir("models") / hashlib.file_digest(stream, "sha256").hexdigest()[:24] / name
    if (folder / INDEX).is_file():
        return folder
    tensors, notes = load_tensors(file)
    if not isinstance(notes, dict) or not isinstance(notes.get(MARK), int):
        raise InputError(f"{file} holds weights, but no whole model. `mirrorlab export` writes one.")
    if notes[MARK] > FORMAT:
        raise InputError(f"{file} has export format {notes[MARK]}; this mirrorlab reads up to {FORMAT}. Upgrade it.")
    files, indexes = notes.get("files"), notes.get("indexes")
    if not (isinstance(files, dict) and isinstance(indexes, dict) and INDEX in indexes):
        raise InputError(f"{file} is damaged (it lacks its index).")
    for entry in (*files, *indexes):
        if not (folder / entry).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{file} is damaged (it names the file {entry!r:.80}).")
    for entry, own_notes in files.items():
        save_tensors(folder / entry, under(f"{entry}:", tensors), own_notes)
    for entry in sorted(indexes, key=INDEX.__eq__):
        write_json(folder / entry, indexes[entry])
    return folder
