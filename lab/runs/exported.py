"""A run as one safetensors file, and the folder in the cache that such a file is unpacked to."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import cache_dir, key_of, write_json, write_text
from mirrorlab.common.text import read_stored_json
from mirrorlab.runs.folder import INDEX
from mirrorlab.training.checkpoints import load_notes, load_tensors, save_tensors, tensor_bytes
from mirrorlab.training.trainer import under

FORMAT = 1
MARK = "mirrorlab_export"
LOCAL = "./"
"""Stands before the last name of a local file or folder, which is all that an export keeps of its path."""
STAMP = ".unpacked"


@dataclass
class Contents:
    """Indexes and files go by their places in a run's folder."""

    indexes: dict[str, dict[str, Any]] = field(default_factory=dict)
    files: dict[str, tuple[Mapping[str, Tensor], Any]] = field(default_factory=dict)  # tensors and notes
    local: dict[str, str] = field(default_factory=dict)  # from ./NAME to its path here, which is not packed


def pack(contents: Contents) -> bytes:
    """This machine's cache notes where the local networks lie, so that the export loads here as its run does."""
    tensors = {
        f"{name}:{key}": tensor.clone() for name, (own, _) in contents.files.items() for key, tensor in own.items()
    }
    files = {name: notes for name, (_, notes) in contents.files.items()}
    packed = tensor_bytes(
        tensors, {MARK: FORMAT, "indexes": contents.indexes, "files": files, "local": [*contents.local]}
    )
    if contents.local:
        places = {name: str(Path(path).expanduser().absolute()) for name, path in contents.local.items()}
        write_json(_places_file(hashlib.sha256(packed).hexdigest()), places)
    return packed


def unpacked(file: Path, name: str, hub_name: str | None = None) -> Path:
    """The run's folder in the cache. It is unpacked anew if any of its files has gone or changed."""
    notes = _notes(file)
    with file.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    opened_from = hub_name or str(file.resolve())
    places = _local_places(notes.get("local", []), checksum, file.absolute().parent)
    folder = cache_dir("models") / key_of(checksum, opened_from, places) / name
    entries = [*notes["files"], *notes["indexes"]]
    for entry in entries:
        if not (folder / entry).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{file} is damaged (it names the file {entry!r:.80}).")
    with suppress(OSError):
        if (folder / STAMP).read_bytes() == _stamp(folder, entries).encode():
            return folder
    tensors, _ = load_tensors(file)
    for entry, own_notes in notes["files"].items():
        save_tensors(folder / entry, under(f"{entry}:", tensors), own_notes)
    for entry, index in notes["indexes"].items():
        write_json(folder / entry, with_places(index, places) | {"opened_from": opened_from})
    write_text(folder / STAMP, _stamp(folder, entries))
    return folder


def with_places(value: Any, places: Mapping[str, str]) -> Any:
    """JSON data in which these paths are replaced: as keys, as values, and as the SOURCE of KIND:SOURCE."""
    if isinstance(value, dict):
        return {with_places(key, places): with_places(part, places) for key, part in value.items()}
    if isinstance(value, list):
        return [with_places(part, places) for part in value]
    if not isinstance(value, str):
        return value
    kind, _, source = value.partition(":")
    return f"{kind}:{places[source]}" if source in places else places.get(value, value)


def _notes(file: Path) -> dict[str, Any]:
    try:
        notes = load_notes(file)
    except InputError:
        notes = load_tensors(file)[1]  # which tells a damaged file from another program's
    if not isinstance(notes, dict) or not isinstance(notes.get(MARK), int):
        raise InputError(f"{file} holds weights, but no whole model. `mirrorlab export` writes one.")
    if notes[MARK] > FORMAT:
        raise InputError(f"{file} has export format {notes[MARK]}; this mirrorlab reads up to {FORMAT}. Upgrade it.")
    indexes, local = notes.get("indexes"), notes.get("local", [])
    indexed = isinstance(indexes, dict) and INDEX in indexes and all(isinstance(one, dict) for one in indexes.values())
    named = isinstance(local, list) and all(isinstance(name, str) for name in local)
    if not (indexed and named and isinstance(notes.get("files"), dict)):
        raise InputError(f"{file} is damaged (it lacks its index).")
    return notes


def _places_file(checksum: str) -> Path:
    return cache_dir("models") / f"{checksum[:24]}.json"


def _local_places(names: list[str], checksum: str, beside: Path) -> dict[str, str]:
    """Where each lay when this machine wrote the export, or else beside the export. The rest stay ./NAME."""
    places = {name: str(beside / name) for name in names if (beside / name).exists()}
    with suppress(InputError, OSError):
        places |= {name: path for name, path in read_stored_json(_places_file(checksum)).items() if Path(path).exists()}
    return places


def _stamp(folder: Path, entries: list[str]) -> str:
    states = ((folder / entry).stat() for entry in entries)
    return key_of([(state.st_size, state.st_mtime_ns) for state in states])
