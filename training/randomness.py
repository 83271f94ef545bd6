"""Randomness that depends on a key, such as (seed, stage, step), and on nothing that happened before."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray


def seed_of(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8], "little") >> 1


def numpy_rng(*key: object) -> np.random.Generator:
    return np.random.default_rng(seed_of(*key))


@contextmanager
def seeded(device: torch.device, *key: object) -> Iterator[None]:
    """Seed torch's own generators (initial weights, dropout, noise) for a block, and restore them after it."""
    seed = seed_of(*key)
    state = torch.get_rng_state()
    backend = None if device.type == "cpu" else torch.get_device_module(device)
    device_state = backend.get_rng_state(device) if backend else None
    torch.default_generator.manual_seed(seed)
    if backend:
        backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    try:
        yield
    finally:
        torch.set_rng_state(state)
        if backend:
            backend.set_rng_state(device_state, device)


@lru_cache(maxsize=2)
def _order(count: int, key: tuple[object, ...]) -> NDArray[np.int64]:
    return numpy_rng("order", *key).permutation(count)


def steps_per_epoch(count: int, batch: int) -> int:
    return max(1, count // batch)


def rows_at(step: int, count: int, batch: int, *key: object) -> NDArray[np.int64]:
    """The examples of one step. Each epoch is a new shuffle, and no batch holds an example twice."""
    epoch, position = divmod(step, steps_per_epoch(count, batch))
    return _order(count, (*key, epoch))[position * batch : (position + 1) * batch]
