"""Which images a run and its parents trained on, as hashes that survive resizing and compression.

A hash is the signs of random projections of a thumbnail (SimHash, Charikar 2002): two differ in about as large a
share of their bits as the angle between the thumbnails is of 180 degrees.
"""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.common.errors import InputError, log, some
from mirrorlab.common.files import read_rows
from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.framing import Framing
from mirrorlab.corpus.loading.copies import copies_in
from mirrorlab.eval.images.arrays import blocks
from mirrorlab.runs.data import Data
from mirrorlab.runs.folder import TRAINED_ON, Run
from mirrorlab.training.checkpoints import load_tensors, save_tensors

SIDE = 16
BITS = 256
SAME = 10  # the most bits in which two copies of an image differ
FRAMINGS: tuple[Framing, ...] = ("centre", "whole")
Flags = dict[str, int]
Record = tuple[Mapping[str, Tensor], bool]  # hashes by framing, and whether they cover all that was learned from
FEWEST = 2  # held-out images from which scores can be computed


class NothingHeldOut(InputError):
    """Nearly all the held-out images were trained on."""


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


def _stored(run: Run) -> Record:
    if not (run.path / TRAINED_ON).is_file():
        return {}, run.index.data.format == "scenes" and not (run.index.started_from or run.index.encoders_from)
    hashes, notes = load_tensors(run.path / TRAINED_ON)
    return hashes, bool(notes["complete"])


def record(run: Run, data: Data, parent: Run | None) -> None:
    """The scenes are left out: they are drawn anew for each split, and simple ones repeat."""
    inherited: Record = _stored(parent) if parent else ({}, not run.index.started_from)
    own: dict[str, Tensor] = {} if data.is_scenes else {data.framing: _hashes(data.prepared.images["train"])}
    _save_joined(run, inherited, (own, True))


def inherit(run: Run, starter: Run) -> None:
    """Adds the images that the run's starter trained on."""
    _save_joined(run, _stored(run), _stored(starter))


def record_further(run: Run, images: np.ndarray, framing: Framing = "centre") -> None:
    """Adds images from outside the run's data."""
    _save_joined(run, _stored(run), ({framing: _hashes(images)}, True))


def _save_joined(run: Run, known: Record, further: Record) -> None:
    hashes = dict(known[0])
    for framing, new in further[0].items():
        hashes[framing] = torch.cat([hashes.get(framing, new[:0]), new]).unique(dim=0)
    save_tensors(run.path / TRAINED_ON, hashes, {"complete": known[1] and further[1]})


def held_out_rows(run: Run, data: Data, split: str, quiet: bool, keep_seen: bool = False) -> tuple[list[int], Flags]:
    """The rows of a split that may be scored, and what the scores must state of them.

    Images that the run or its parents trained on are left out. With `keep_seen`, they are only counted.
    """
    examples = data.corpus.splits[split]
    seen, complete = seen_in_training(run, data, split, quiet)
    flags: Flags = {} if complete else {"overlap_unchecked": True}
    if not seen.any():
        return list(range(len(examples))), flags
    names = some([examples[row].id for row in np.flatnonzero(seen).tolist()])
    overlap = f"The run or its parents trained on {seen.sum():,} of these {len(seen):,} {split} images ({names})"
    if keep_seen:
        log.warning("%s, so its scores are too good. The protocol mirrorlab leaves those out.", overlap)
        return list(range(len(examples))), flags | {"seen_in_training": int(seen.sum())}
    if (~seen).sum() < FEWEST:
        raise NothingHeldOut(f"{overlap}, which leaves too few. Score it on data with other {split} images.")
    log.warning("%s, so those are left out.", overlap)
    return np.flatnonzero(~seen).tolist(), flags | {"left_out_as_seen": int(seen.sum())}


def seen_in_training(run: Run, data: Data, split: str, quiet: bool) -> tuple[np.ndarray, bool]:
    """For each image of the split, whether the run or its parents trained on a copy; and whether that is sure.

    The run's own training images are compared pixel by pixel where they are at hand; all others, by their hashes.
    """
    hashes, complete = _stored(run)
    own_data = data.prepared.fingerprint == run.index.data.fingerprint
    parent = run.index.started_from or run.index.encoders_from or run.settings.starter
    seen = np.zeros(len(data.corpus.splits[split]), bool)
    if data.is_scenes:
        return seen, True
    if not (complete := complete or (own_data and not parent)):
        log.warning(
            "There is no record of the images that %s trained on; an export has one only with --with-hashes. Make "
            "sure that these %s images are new to it.",
            *(parent if own_data else "the run", split),
        )
    if own_data:
        seen |= _copied_from_training(data, split)
    for framing in FRAMINGS:
        if framing in hashes and (parent or not own_data):
            images = data.framed(framing, quiet).prepared.images
            recorded = hashes[framing].numpy()
            if own_data:
                own = set(map(bytes, _hashes(images["train"]).numpy()))
                recorded = recorded[[bytes(one) not in own for one in recorded]]
            held_out = _signs(_hashes(images[split]).numpy())
            for block in blocks(len(recorded), len(held_out)):
                seen |= (held_out @ _signs(recorded[block]).T).max(axis=1) >= BITS - 2 * SAME
    return seen, complete


def _copied_from_training(data: Data, split: str) -> np.ndarray:
    training = set(map(id, data.corpus.splits["train"]))
    groups = [set(map(id, group)) for group in copies_in(data.prepared)]
    copied = set().union(*(group for group in groups if group & training))
    return np.array([id(example) in copied for example in data.corpus.splits[split]])


def _signs(hashes: np.ndarray) -> np.ndarray:
    return 2 * np.unpackbits(hashes, axis=1).astype(np.float32) - 1
