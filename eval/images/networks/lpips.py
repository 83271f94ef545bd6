"""The perceptual distance of LPIPS, on AlexNet or VGG-16."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mirrorlab.corpus.errors import unknown
from mirrorlab.eval.images.features import batches, full_precision
from mirrorlab.eval.images.networks.backbones import resolve_device
from mirrorlab.eval.images.networks.weights import describe_file, load_state, read_state, weights_file
from mirrorlab.eval.images.pixels import ImageInput, as_rgb, to_tensor

BACKBONES = {
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
}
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
