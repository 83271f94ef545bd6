"""A frozen trunk's features of real pictures, computed once and memory-mapped."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.corpus.batches import Batch, Pairs, to_tensor
from mirrorlab.corpus.files import atomic, cache_dir
from mirrorlab.shared_encoders.trunks import ImageFeatures, Trunk

CHUNK = 64
LARGEST = 8 << 30  # bytes; past this, features are computed at every step


def cached_features(
    trunk: Trunk, pairs: Pairs, key: str, progress: Callable[[int], None]
) -> Callable[[Batch], ImageFeatures]:
    """`key` must change with the trunk's weights and settings, and with the pictures."""
    probe = trunk.probe()
    layout = np.dtype([("regions", "f2", probe.regions.shape[1:]), ("pooled", "f2", probe.pooled.shape[1:])])
    if layout.itemsize * len(pairs) > LARGEST:
        return lambda batch: trunk(batch.pictures)
    path = cache_dir("trunk-features") / f"{key}.bin"
    if not path.exists() or path.stat().st_size != layout.itemsize * len(pairs):
        with atomic(path) as scratch, scratch.open("wb") as file, torch.no_grad():
            for start in range(0, len(pairs), CHUNK):
                features = trunk(to_tensor(pairs.pixels[start : start + CHUNK], pairs.device))
                chunk = np.empty(len(features.pooled), layout)
                chunk["regions"], chunk["pooled"] = features.regions.half().cpu(), features.pooled.half().cpu()
                file.write(chunk.tobytes())
                progress(start + len(chunk))
    table = np.memmap(path, layout, mode="r")

    def tensor(values: NDArray[np.float16]) -> torch.Tensor:
        return torch.from_numpy(values).to(pairs.device).float()

    return lambda batch: ImageFeatures([], tensor(table["regions"][batch.rows]), tensor(table["pooled"][batch.rows]))
