"""Which images a run and its parents trained on, as hashes that survive resizing and compression.

A hash is the signs of random projections of a thumbnail (SimHash, Charikar 2002): two differ in about as large a
share of their bits as the angle between the thumbnails is of 180 degrees.
"""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.framing import Framing
from mirrorlab.corpus.io.files import read_rows
from mirrorlab.eval.images.arrays import blocks
from mirrorlab.runs.data import Data
from mirrorlab.runs.folder import TRAINED_ON, Run
from mirrorlab.training.checkpoints import load_tensors, save_tensors

SIDE = 16
BITS = 256
SAME = 10  # the most bits in which two copies of an image differ
FRAMINGS: tuple[Framing, ...] = ("centre", "whole")


def _hashes(images: np.ndarray) -> Tensor:
    """uint8 [N, BITS / 8]."""
    # The legacy generator's stream is the same in every version of numpy, as stored hashes need.
    axes = np.random.RandomState(0).standard_normal((3 * SIDE**2, BITS)).astype(np.float32)
    parts = []
    for block in blocks(len(images), images[0].size):
        pixels = to_tensor(read_rows(images, np.arange(block.start, block.stop)), torch.device("cpu"))
        small = F.interpolate(pixels, SIDE, mode="bilinear", antialias=True)
        centred = small - small.mean(dim=(2, 3), keepdim=True)
        parts.append(np.packbits(centred.flatten(1).numpy() @ axes > 0, axis=1))
    return torch.from_numpy(np.concatenate(parts))


def _stored(run: Run) -> tuple[Mapping[str, Tensor], bool]:
    """The hashes by framing, and whether they cover all that the run has learned from."""
    if not (run.path / TRAINED_ON).is_file():
        return {}, run.index.data.format == "scenes" and not (run.index.started_from or run.index.encoders_from)
    hashes, notes = load_tensors(run.path / TRAINED_ON)
    return hashes, bool(notes["complete"])


def record(run: Run, data: Data, parent: Run | None) -> None:
    """The scenes are left out: they are drawn anew for each split, and simple ones repeat."""
    inherited, complete = _stored(parent) if parent else ({}, not run.index.started_from)
    hashes = dict(inherited)
    if not data.is_scenes:
        own = _hashes(data.prepared.images["train"])
        hashes[data.framing] = torch.cat([hashes.get(data.framing, own[:0]), own]).unique(dim=0)
    save_tensors(run.path / TRAINED_ON, hashes, {"complete": complete})


def seen_in_training(run: Run, data: Data, split: str, quiet: bool) -> tuple[np.ndarray, bool]:
    """For each image of the split, whether it is among the recorded ones; and whether the record is complete."""
    hashes, complete = _stored(run)
    seen = np.zeros(len(data.corpus.splits[split]), bool)
    for framing in (framing for framing in FRAMINGS if framing in hashes and not data.is_scenes):
        held_out = _signs(_hashes(data.framed(framing, quiet).prepared.images[split]))
        for block in blocks(len(hashes[framing]), len(held_out)):
            seen |= (held_out @ _signs(hashes[framing][block]).T).max(axis=1) >= BITS - 2 * SAME
    return seen, complete


def _signs(hashes: Tensor) -> np.ndarray:
    return 2 * np.unpackbits(hashes.numpy(), axis=1).astype(np.float32) - 1
