"""Where pretrained weights come from, and what happens when they cannot be had."""

import hashlib
import http.client
import re
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load as load_safetensors

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.loading.download import downloads_allowed
from mirrorlab.shared_encoders.pretrained import quiet_transformers

T = TypeVar("T")
State = Mapping[str, torch.Tensor]
TIMEOUT_SECONDS = 10


class WeightsUnavailable(InputError):
    """A network's weights are neither on this machine nor obtainable. Scores on other networks can go on."""


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_file(path: Path) -> dict[str, str]:
    """The protocol entries that identify a weights file."""
    return {"network": path.name, "weights": file_digest(path)[:16]}


def weights_file(address: str, given: str | Path | None = None) -> Path:
    """The user's file if one is given; else the file at `address`, kept in torch hub's checkpoints folder."""
    if given is not None:
        return existing_file(given)
    path = Path(torch.hub.get_dir()) / "checkpoints" / address.rsplit("/", 1)[-1]
    if path.is_file():
        return path
    advice = f"Get it from {address} and put it in {path.parent}."
    if not downloads_allowed():
        raise WeightsUnavailable(f"{path.name} is not on this machine, and MIRRORLAB_NO_DOWNLOAD is set. {advice}")
    log.info("Downloading %s", address)
    try:
        _download(address, path)
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        raise WeightsUnavailable(f"{path.name} could not be downloaded ({error}). {advice}") from error
    return path


def existing_file(given: str | Path) -> Path:
    path = Path(given).expanduser()
    if not path.is_file():
        raise InputError(f"There is no weights file {path}.")
    return path


def _download(address: str, path: Path) -> None:
    """Checkpoint names usually end in the first digits of their SHA-256; those are checked."""
    digits = torch.hub.HASH_REGEX.search(path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torch.hub sets none, and would wait minutes behind a firewall
    try:
        torch.hub.download_url_to_file(address, str(path), digits[1] if digits else None, progress=False)
    finally:
        socket.setdefaulttimeout(timeout)


def read_state(path: Path) -> dict[str, torch.Tensor]:
    """The tensors of a state dict saved by torch or safetensors. Nothing in the file is executed."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
            file.seek(0)
            state = load_safetensors(file.read()) if is_safetensors else torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is not a plain state dict: it is damaged, or holds Python objects, which are never loaded. "
            "Save it with torch.save(model.state_dict(), FILE)."
        ) from error
    for wrapper in ("state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(wrapper), Mapping):
            state = state[wrapper]
    entries = state.items() if isinstance(state, Mapping) else ()
    tensors = {str(key).removeprefix("module."): value for key, value in entries if isinstance(value, torch.Tensor)}
    if not tensors:
        raise InputError(f"{path} holds no named tensors. Save it with torch.save(model.state_dict(), FILE).")
    return tensors


def load_state(module: torch.nn.Module, state: State, path: Path, architecture: str) -> None:
    """Fill every tensor of `module` from `state`, or name the first that does not fit."""
    wanted = {key: value for key, value in module.state_dict().items() if not key.endswith("num_batches_tracked")}
    for key, value in wanted.items():
        if key not in state or state[key].shape != value.shape:
            raise InputError(f"{path} does not hold {architecture} weights: it has no {key} of {list(value.shape)}.")
    module.load_state_dict({key: state[key] for key in wanted}, strict=False)


def from_hub(name: str | Path, load: Callable[..., T]) -> T:
    """`load(name, local_files_only=...)` for a Hugging Face model or a saved folder; a local copy comes first."""
    if Path(name).exists():
        if not Path(name).is_dir():
            raise InputError(f"{name} is a file. This network takes a hub name or a folder made by save_pretrained.")
        try:
            return _quietly(load, name, local=True)
        except Exception as error:  # each file format has errors of its own
            raise InputError(f"The model in {name} cannot be loaded: {_first_line(error)}") from error
    if isinstance(name, Path) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise InputError(f"There is no model folder {name}.")
    reason = "MIRRORLAB_NO_DOWNLOAD is set"
    for local in (True, False) if downloads_allowed() else (True,):
        try:
            return _quietly(load, name, local)
        except Exception as error:  # so has each HTTP client
            reason = reason if local else _first_line(error)
    raise WeightsUnavailable(
        f"The model {name} is not on this machine and was not downloaded ({reason}). Get it from "
        f"https://huggingface.co/{name} with `hf download {name}`, which puts it in the Hugging Face cache ($HF_HOME)."
    )


def load_pretrained(model_class: Any, name: str | Path, **changes: Any) -> Any:
    """A transformers model in float32, with `changes` to its configuration. One left partly random is refused."""

    def load(source: str, local_files_only: bool) -> Any:
        options: dict[str, Any] = {"local_files_only": local_files_only}
        if changes:
            options["config"] = model_class.config_class.from_pretrained(source, **options)
            options["config"].update(changes)
        return model_class.from_pretrained(source, output_loading_info=True, **options)

    model, report = from_hub(name, load)
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise InputError(f"{name} is not a {model_class.__name__}: it lacks {missing[0]}.")
    return model.float().eval().requires_grad_(False)


def load_tokenizer(name: str | Path, vocabulary_size: int) -> Any:
    """Where its files are missing, transformers makes up an empty tokenizer; that is taken as their absence."""
    from transformers import AutoTokenizer

    def load(source: str, local_files_only: bool) -> Any:
        tokenizer = AutoTokenizer.from_pretrained(source, local_files_only=local_files_only, trust_remote_code=False)
        if 2 * len(tokenizer) < vocabulary_size:
            raise OSError("its tokenizer files are missing")
        return tokenizer

    return from_hub(name, load)


def describe_model(name: str | Path, model: torch.nn.Module) -> dict[str, str]:
    """The protocol entries that identify a loaded model, wherever its folder lies."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    label = Path(name).resolve().name if Path(name).is_dir() else str(name)
    return {"network": label, "weights": digest.hexdigest()[:16]}


def _first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0]


def _quietly(load: Callable[..., T], name: str | Path, local: bool) -> T:
    with quiet_transformers():
        return load(str(name), local_files_only=local)
