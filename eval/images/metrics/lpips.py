"""How much images differ from each other, by LPIPS: Zhang et al. 2018."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Stated, mean_interval, numbered
from mirrorlab.eval.images.features import batches, full_precision
from mirrorlab.eval.images.inputs.pixels import ImageInput, as_rgb, to_tensor
from mirrorlab.eval.images.networks.backbones import resolve_device
from mirrorlab.eval.images.networks.weights import describe_file, load_state, read_state, weights_file
from mirrorlab.eval.score import Score

BACKBONES = {
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
}
SMALLEST = 32
BATCH = 8
BATCH_PIXELS = 8 * 512**2


@dataclass(frozen=True)
class Lpips:
    name: str
    protocol: Mapping[str, Any]
    model: torch.nn.Module
    device: torch.device

    def distances(self, pairs: Sequence[tuple[ImageInput, ImageInput]], size: tuple[int, int]) -> np.ndarray:
        """[N]. Images that are not `size` (width, height) are resized to it."""

        def stack(images: Sequence[ImageInput]) -> torch.Tensor:
            pixels = [to_tensor(as_rgb(image).resize(size, Image.Resampling.BICUBIC)) for image in images]
            return (torch.stack(pixels) / 127.5 - 1).to(self.device)

        count = min(BATCH, max(1, BATCH_PIXELS // (size[0] * size[1])))
        with full_precision(self.device):
            parts = [self.model(*map(stack, zip(*batch, strict=True))).flatten() for batch in batches(pairs, count)]
            return torch.cat(parts).cpu().double().numpy()


def load_lpips(name: str = "alex", *, weights: str | Path | None = None, device: Any = None) -> Lpips:
    """`weights` is a state dict of torchvision's AlexNet or VGG-16, or of a whole lpips.LPIPS."""
    if name not in BACKBONES:
        raise unknown("LPIPS network", name, BACKBONES)
    path = weights_file(BACKBONES[name], weights)
    where = resolve_device(device)
    state = read_state(path)
    import lpips

    # The package builds a random backbone with arguments that torchvision has retired.
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        model = lpips.LPIPS(net=name, pnet_rand=True, verbose=False)
    if any(key.startswith("net.") for key in state):
        load_state(model, {**{k: v for k, v in model.state_dict().items() if "net." not in k}, **state}, path, name)
    else:
        layers = torch.nn.ModuleDict(
            {key: layer for part in model.net.children() for key, layer in part.named_children()}
        )
        load_state(torch.nn.ModuleDict({"features": layers}), state, path, name)
    return Lpips(name, {**describe_file(path), "lpips": "0.1"}, model.eval().to(where), where)


def lpips_diversity(
    network: Lpips,
    images: Sequence[ImageInput],
    groups: Sequence[Hashable] | None = None,
    *,
    pairs: int = 2000,
    seed: int = 0,
    protocol: Stated = None,
) -> Score:
    """The mean distance between images of one group, such as one caption's; without groups, between any two.

    Every pair is used if there are at most `pairs`; else a seeded sample of them.
    """
    limits.check_range("pairs", pairs, 1, limits.LPIPS_PAIRS)
    if groups is not None and len(groups) != len(images):
        raise InputError(f"LPIPS diversity has {len(images)} images but {len(groups)} groups.")
    numbers = np.zeros(len(images), int) if groups is None else numbered(groups)
    first, second = _choose_pairs(numbers, pairs, seed)
    size = as_rgb(images[first[0]]).size
    if min(size) < SMALLEST:
        raise InputError(f"LPIPS needs images of at least {SMALLEST} px, not {min(size)}.")
    if max(size) > limits.LPIPS_SIZE:
        raise InputError(f"LPIPS takes images of at most {limits.LPIPS_SIZE:,} px, not {max(size):,}.")
    distances = network.distances([(images[a], images[b]) for a, b in zip(first, second, strict=True)], size)
    between = "any two pictures" if groups is None else "pictures of one caption"
    stated = {
        **network.protocol,
        "size": list(size),
        "generated": len(images),
        "pairs": len(first),
        "between": between,
    }
    # Pairs that share an image are not independent: count them by group, or give no interval.
    independent = groups is not None or len(images) >= 2 * len(first)
    interval = (
        mean_interval(distances, None if groups is None else numbered(numbers[first]), 0) if independent else None
    )
    return Score(float(distances.mean()), {**stated, **(protocol or {})}, interval)


def _choose_pairs(groups: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Number all pairs within groups without listing them, and draw from those numbers."""
    order = np.argsort(groups, kind="stable")
    partners = np.cumsum(np.bincount(groups))[groups[order]] - np.arange(len(order)) - 1  # later members of its group
    total = int(partners.sum())
    if not total:
        raise InputError("LPIPS diversity needs at least two images of one caption; generate with --count 2.")
    drawn = np.sort(np.random.default_rng(seed).choice(total, min(most, total), replace=False))
    ends = np.cumsum(partners)
    first = np.searchsorted(ends, drawn, side="right")
    return order[first], order[first + ends[first] - drawn]
