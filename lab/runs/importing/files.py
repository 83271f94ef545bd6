"""Opening official files without running anything in them, and telling what each one holds."""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from mirrorlab.common.errors import InputError

TEXT = "text encoder"
IMAGE = "image encoder"
GENERATOR = "generator"
WORDS = "vocabulary"
HEADS = ("64 px discriminator", "128 px discriminator", "256 px discriminator")
# DF-GAN's discriminator.
BODY = "netD"
VERDICT = "netC"

ROLES = {  # by a key that gives each away; the first that is present counts
    "rnn.weight_ih_l0_reverse": TEXT,
    "emb_cnn_code.weight": IMAGE,
    "h_net1.fc.0.weight": GENERATOR,
    "GBlocks.0.c1.weight": GENERATOR,
    "DBlocks.0.gamma": BODY,
    "joint_conv.0.weight": VERDICT,
    "img_code_s64.0.": HEADS[2],
    "img_code_s32.0.": HEADS[1],
    "img_code_s16.0.": HEADS[0],
}
# How torch's two formats begin.
ZIP = b"PK\x03\x04"
LEGACY = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


@dataclass(frozen=True)
class Network:
    """An official state dict."""

    path: Path
    tensors: Mapping[str, Tensor]

    def __getitem__(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise InputError(f"{self.path} lacks {key}, so it is incomplete or not from the official code.")
        return self.tensors[key]

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.tensors)

    def count(self, pattern: str, first: int = 0) -> int:
        """How many layers in a row are named by `pattern`, with {} for their number."""
        number = first
        while self.has(pattern.format(number)):
            number += 1
        return number - first

    def size(self, key: str, axis: int) -> int:
        if axis >= self[key].ndim or not self[key].numel():
            raise InputError(f"In {self.path}, {key} has the unexpected shape {list(self[key].shape)}.")
        return self[key].shape[axis]


def sort_files(paths: Sequence[Path]) -> tuple[dict[str, Network], Path | None]:
    """The networks by role, and the captions.pickle."""
    networks: dict[str, Network] = {}
    places: dict[str, Path] = {}
    for path in paths:
        for role, network in _contents(path):
            if role in places:
                raise InputError(f"Both {places[role]} and {path} hold the {role}. Give one of them.")
            places[role] = path
            networks |= {role: network} if network else {}
    return networks, places.get(WORDS)


def _contents(path: Path) -> Iterator[tuple[str, Network | None]]:
    if not path.is_file():
        raise InputError(f"{path} {'is a folder; name the files in it' if path.is_dir() else 'does not exist'}.")
    with path.open("rb") as file:
        start = file.read(32)
    if not start.startswith(ZIP) and LEGACY not in start:
        if path.suffix.lower() not in (".pickle", ".pkl"):
            page = " It is a web page, as a failed download leaves." if start.lstrip().startswith(b"<") else ""
            raise InputError(f"{path} is neither a PyTorch checkpoint nor a captions.pickle.{page}")
        if "embeddings" in path.name:
            raise InputError(f"Give sentence vectors as --vectors {path}.")
        yield WORDS, None
        return
    stored = _load(path)
    nested = stored.get("model") if isinstance(stored, Mapping) else None
    for weights in nested.values() if isinstance(nested, Mapping) and "netG" in nested else [stored]:
        network = _network(path, weights)
        role = next((role for key, role in ROLES.items() if network.has(key)), None)
        if role is None and (network.has("resnet.") or network.has("lstm.")):
            raise InputError(f"{path} is a captioner, such as MirrorGAN's STREAM. Leave it out; training fits its own.")
        if role is None:
            raise InputError(
                f"{path} is no network of DAMSM, StackGAN++, AttnGAN, DM-GAN, MirrorGAN or DF-GAN. "
                f"Its keys begin with {', '.join(list(network.tensors)[:3])}."
            )
        yield role, network


def _load(path: Path) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):  # of old formats
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file raises nearly any type
        if isinstance(error, pickle.UnpicklingError) and (asked := re.search(r"GLOBAL ([\w.]+)", str(error))):
            raise InputError(
                f"{path} was refused: it asks for {asked[1]}, and only tensors are loaded. Give a state dict."
            ) from None
        raise InputError(f"{path} is damaged, incomplete, or an archive that must be unpacked first.") from error


def _network(path: Path, weights: object) -> Network:
    if not (isinstance(weights, Mapping) and weights and all(isinstance(one, Tensor) for one in weights.values())):
        raise InputError(f"{path} holds neither a state dict nor a checkpoint of DF-GAN.")
    tensors = {re.sub(r"^(module\.)+", "", str(key)): tensor.detach() for key, tensor in weights.items()}
    tensors = {key: tensor.float() for key, tensor in tensors.items() if not key.endswith("num_batches_tracked")}
    for key, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InputError(f"{path} is damaged, or its training diverged: {key} is not finite.")
    return Network(path, tensors)
