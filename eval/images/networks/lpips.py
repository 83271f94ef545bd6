"""The perceptual distance of LPIPS, on AlexNet or VGG-16."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from mirrorlab.common.errors import unknown
from mirrorlab.eval.images.features import batches, full_precision, with_progress
from mirrorlab.eval.images.networks.weights import describe_file, load_state, read_state, weights_file
from mirrorlab.eval.images.pixels import ImageInput, as_rgb, to_tensor
from mirrorlab.training.devices import choose_device

BACKBONES = {
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
}
ON_HUB = {"vgg": "timm/vgg16.tv_in1k"}
BATCH = 8
BATCH_PIXELS = 8 * 512**2


@dataclass(frozen=True)
class Lpips:
    name: str
    protocol: Mapping[str, Any]
    model: Any  # an lpips.LPIPS
    device: torch.device

    def mean_distance(self, images: Sequence[ImageInput], size: tuple[int, int]) -> float:
        """Over all pairs. Images that are not `size` (width, height) are resized to it.

        LPIPS is a weighted squared distance between features, so that mean is twice their weighted variance, and
        each image passes through the network once.
        """
        import lpips

        count = len(images)
        sums: dict[int, torch.Tensor] = {}
        squares: dict[int, torch.Tensor] = {}
        origins: dict[int, torch.Tensor] = {}  # the first image's features; near them, the sums lose no precision
        with full_precision(self.device):
            at_once = min(BATCH, max(1, BATCH_PIXELS // (size[0] * size[1])))
            for batch in batches(with_progress(images, "LPIPS"), at_once):
                pixels = [to_tensor(as_rgb(image).resize(size, Image.Resampling.BICUBIC)) for image in batch]
                maps = self.model.net(self.model.scaling_layer((torch.stack(pixels) / 127.5 - 1).to(self.device)))
                for level, features in enumerate(map(lpips.normalize_tensor, maps)):  # [B, C, H, W]
                    features = features - origins.setdefault(level, features[:1].clone())
                    sums[level] = sums.get(level, 0) + features.sum(dim=0, keepdim=True)
                    squares[level] = squares.get(level, 0) + features.square().sum(dim=0, keepdim=True)
            variances = {level: (squares[level] - sums[level].square() / count) / (count - 1) for level in sums}
            return sum(float(self.model.lins[level](2 * variance).mean()) for level, variance in variances.items())


def load_lpips(name: str = "alex", *, weights: str | Path | None = None, device: Any = None) -> Lpips:
    """`weights` is a Hub name or a state dict, of torchvision's AlexNet or VGG-16, or of a whole lpips.LPIPS."""
    if name not in BACKBONES:
        raise unknown("LPIPS network", name, BACKBONES)
    path = weights_file(BACKBONES[name], weights, ON_HUB.get(name))
    where = choose_device(device)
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
