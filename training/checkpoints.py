"""Tensors and plain data on disk. Nothing here is a pickle, so loading never runs code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import write_bytes

KEPT = 2


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    summary = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        summary.update(f"{name}{tuple(tensor.shape)}".encode())
        summary.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return summary.hexdigest()


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: object = None) -> None:
    write_bytes(path, tensor_bytes(tensors, notes))


def tensor_bytes(tensors: Mapping[str, Tensor], notes: object) -> bytes:
    """A safetensors file, with JSON `notes` and a checksum of both."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(notes)
    # One entry, because safetensors writes several in an order that differs from process to process.
    return safetensors.torch.save(plain, {"mirrorlab": f"{digest(plain, text)} {text}"})


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Tensors on the CPU, and the notes. A file that another program wrote has no checksum and is taken as it is."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            entry = (file.metadata() or {}).get("mirrorlab")
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from None
    if entry is None:
        return tensors, None
    checksum, _, text = entry.partition(" ")
    if checksum != digest(tensors, text):
        raise InputError(f"{path} is damaged (its checksum does not match).")
    return tensors, json.loads(text)


def load_notes(path: Path) -> Any:
    """Of a file that `save_tensors` wrote, without reading or checking its tensors."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return json.loads(file.metadata()["mirrorlab"].partition(" ")[2])
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from None


class Checkpoints:
    """The newest few states of one stage."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"), reverse=True)

    def save(self, step: int, tensors: Mapping[str, Tensor], notes: object) -> None:
        save_tensors(self.folder / f"step-{step:09d}.safetensors", tensors, notes)
        for old in self.paths()[KEPT:]:
            old.unlink()

    def newest(self) -> tuple[dict[str, Tensor], Any] | None:
        """The newest sound state. Damaged ones are set aside, not deleted."""
        for path in self.paths():
            try:
                tensors, notes = load_tensors(path)
                if notes is None:
                    raise InputError(f"{path} is damaged (it has no record of its step).")
            except InputError as error:
                fallback = "the checkpoint before it" if len(self.paths()) > 1 else "the start of this stage"
                log.warning("%s Falling back to %s.", error, fallback)
                path.replace(path.with_suffix(".damaged"))
            else:
                return tensors, notes
        return None
