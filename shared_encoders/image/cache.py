"""A frozen backbone's features of real images, computed once and memory-mapped."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.common.errors import log
from mirrorlab.common.files import atomic, cache_dir, prefetch_rows, read_rows
from mirrorlab.corpus.batches import Batch, Pairs, to_device, to_tensor
from mirrorlab.shared_encoders.image.base import Backbone
from mirrorlab.shared_encoders.image.features import ImageFeatures

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class FeatureLookup:
    """The features of a split's images, from the cache or from the backbone."""

    at: Callable[[Rows], ImageFeatures]  # by position in the split
    prefetch: Callable[[Rows], None] = lambda rows: None  # of rows that `at` will soon be asked for

    def __call__(self, batch: Batch) -> ImageFeatures:
        return self.at(batch.rows)


def live_features(backbone: Backbone, pairs: Pairs) -> FeatureLookup:
    def at(rows: Rows) -> ImageFeatures:
        names = ((pairs.examples[row].id, pairs.examples[row].image.name) for row in rows)
        return backbone.extract(to_tensor(read_rows(pairs.pixels, rows), pairs.device), names).rounded()

    return FeatureLookup(at, pairs.prefetch)


def _columns(features: ImageFeatures) -> dict[str, NDArray[Any]]:
    tensors = replace(features, images=None).tensors()
    return {name: (t.half() if t.is_floating_point() else t).cpu().numpy() for name, t in tensors.items()}


def _record_layout(backbone: Backbone) -> np.dtype[Any]:
    return np.dtype([(name, column.dtype, column.shape[1:]) for name, column in _columns(backbone.probe()).items()])


def feature_bytes(backbone: Backbone) -> int:
    """What one image's features take in the cache."""
    return _record_layout(backbone).itemsize


def cached_features(
    backbone: Backbone, pairs: Pairs, key: str, progress: Callable[[int], None], only: Rows | None = None
) -> FeatureLookup:
    """Of all the images, or `only` of these rows, in rising order.

    `key` must change with the backbone's weights and settings, with the images, and with `only`.
    """
    live = live_features(backbone, pairs)
    kept = np.arange(len(pairs)) if only is None else only
    layout = _record_layout(backbone)
    path = cache_dir("trunk-features") / f"{key}.bin"
    size = layout.itemsize * len(kept)
    if not path.exists() or path.stat().st_size != size:
        if 2 * size > shutil.disk_usage(path.parent).free:
            log.warning("%s lacks room for %.1f GB of features, so every step computes them.", path.parent, size / 1e9)
            return live
        with atomic(path) as scratch, scratch.open("wb") as file, torch.no_grad():
            for start in range(0, len(kept), backbone.batch_size):
                rows = kept[start : start + backbone.batch_size]
                chunk = np.empty(len(rows), layout)
                for name, column in _columns(live.at(rows)).items():
                    chunk[name] = column
                file.write(chunk.tobytes())
                progress(start + len(rows))
    table = np.memmap(path, layout, mode="r")

    def at(rows: Rows) -> ImageFeatures:
        records = read_rows(table, np.searchsorted(kept, rows))
        tensors = {name: to_device(torch.from_numpy(records[name].copy()), pairs.device) for name in layout.names or ()}
        return ImageFeatures([], **{name: t.float() if t.is_floating_point() else t for name, t in tensors.items()})

    return FeatureLookup(at, lambda rows: prefetch_rows(table, np.searchsorted(kept, rows)))
