"""Where pretrained weights come from, and what happens when they cannot be had."""

import hashlib
import http.client
import re
import socket
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load as load_safetensors

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.loading.download import downloads_allowed
from mirrorlab.shared_encoders.hub import Source, WeightsUnavailable, is_hub_name

State = Mapping[str, torch.Tensor]
TIMEOUT_SECONDS = 10
FILE_ENDINGS = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


def describe_file(path: Path) -> dict[str, str]:
    """The protocol entries that identify a weights file. One of the Hub's cache goes by its model's name."""
    cached = re.search(r"models--([^/]+)/snapshots/", path.as_posix())
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"network": cached[1].replace("--", "/") if cached else path.name, "weights": digest[:16]}


def weights_file(address: str, given: str | Path | None = None, on_hub: str | None = None) -> Path:
    """The user's weights if any are `given`. Else the file at `address`, kept in torch hub's checkpoints folder; or
    the model `on_hub`, which holds the same weights and is tried before the address.
    """
    if given is not None:
        return given_weights(given)
    path = Path(torch.hub.get_dir()) / "checkpoints" / address.rsplit("/", 1)[-1]
    if path.is_file():
        return path
    if on_hub is None:
        return _downloaded(address, path)
    try:
        return judge_source(on_hub).weights_file()
    except WeightsUnavailable as not_on_hub:
        try:
            return _downloaded(address, path)
        except WeightsUnavailable as error:
            raise WeightsUnavailable(f"{not_on_hub} Its other source fails too: {error}") from error


def _downloaded(address: str, path: Path) -> Path:
    """Checkpoint names usually end in the first digits of their SHA-256; those are checked."""
    advice = f"Get it from {address} and put it in {path.parent}."
    if not downloads_allowed():
        raise WeightsUnavailable(f"{path.name} is not on this machine, and MIRRORLAB_NO_DOWNLOAD is set. {advice}")
    log.info("Downloading %s", address)
    digits = torch.hub.HASH_REGEX.search(path.name)
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torch.hub sets none, and would wait minutes behind a firewall
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(address, str(path), digits[1] if digits else None, progress=False)
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        raise WeightsUnavailable(f"{path.name} could not be downloaded ({error}). {advice}") from error
    finally:
        socket.setdefaulttimeout(timeout)
    return path


def given_weights(given: str | Path) -> Path:
    """A file; or a Hub name or a folder, whose model.safetensors is taken."""
    path = Path(given).expanduser()
    if path.is_file():
        return path
    if path.is_dir() or (is_hub_name(given) and "/" in str(given) and path.suffix.lower() not in FILE_ENDINGS):
        return judge_source(path if path.is_dir() else given).weights_file()
    raise InputError(f"There is no weights file {path}.")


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


def judge_source(name: str | Path) -> Source:
    """MIRRORLAB_NO_DOWNLOAD holds for the metrics' networks."""
    return Source(name, download=downloads_allowed())


def describe_model(name: str | Path, model: torch.nn.Module) -> dict[str, str]:
    """The protocol entries that identify a loaded model, wherever its folder lies."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    label = Path(name).resolve().name if Path(name).is_dir() else str(name)
    return {"network": label, "weights": digest.hexdigest()[:16]}
