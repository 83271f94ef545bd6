"""Several processes that train or score together, as `torchrun`, `accelerate launch` and `srun` start them.

Each takes an equal part of every batch. In a single process, everything here does nothing.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.training.launchers import follow_srun

TIMEOUT = timedelta(hours=12)  # the others wait while the main process decodes a large data set
_single = ContextVar("single_process", default=False)
Item = TypeVar("Item")
Result = TypeVar("Result")


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def launched() -> int:
    """How many processes the launcher started, whether or not they have met."""
    follow_srun()
    return int(os.environ.get("WORLD_SIZE", "1"))


def join(device: torch.device) -> torch.device:
    """Meet the launcher's other processes, if there are any, and return `device`, which is this one's own."""
    if launched() == 1:
        return device
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Several processes cannot share the device {device.type!r}. Start one, or use --device cpu.")
    if not _joined():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
        atexit.register(_leave)
    return device


def _leave() -> None:
    """Gloo's threads need the GIL to free their last tensors, and older torch holds it while it waits for them."""
    time.sleep(0.2)
    dist.destroy_process_group()


def is_main_process() -> bool:
    """Only the main process writes, validates and reads the clock."""
    return not _joined() or dist.get_rank() == 0


def world_size() -> int:
    return dist.get_world_size() if _joined() and not _single.get() else 1


@contextmanager
def single_process() -> Iterator[None]:
    """Work as if there were no other process."""
    token = _single.set(True)
    try:
        yield
    finally:
        _single.reset(token)


def barrier() -> None:
    any_rank(False)


@contextmanager
def main_process_first() -> Iterator[None]:
    """The others enter when the main process has left, and so find what it wrote or cached."""
    if not is_main_process():
        barrier()
    with single_process():
        yield
    if is_main_process():
        barrier()


def broadcast(value: Item) -> Item:
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def any_rank(*flags: bool) -> list[bool]:
    if world_size() == 1:
        return list(flags)
    votes = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(votes)
    return (votes > 0).tolist()


def local_slice(rows: int) -> slice:
    """This process's part of a batch of so many rows."""
    if rows % world_size():
        raise InputError(
            f"A batch of {rows} cannot be shared equally among {world_size()} processes. Change the batch."
        )
    size = rows // world_size()
    start = size * dist.get_rank() if world_size() > 1 else 0
    return slice(start, start + size)


def drawn(draw: Callable[[int], Tensor], rows: int) -> Tensor:
    """Random numbers for this process's `rows`: those that they would get in one process on the joined batch."""
    return draw(rows * world_size())[local_slice(rows * world_size())]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, part: Tensor) -> Tensor:
        parts = [part.new_empty(part.shape) for _ in range(world_size())]
        dist.all_gather(parts, part.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[local_slice(len(total))]


def gathered(part: Tensor) -> Tensor:
    """The rows of all processes, in the joined batch's order. Gradient flows back to each owner."""
    return part if world_size() == 1 else _Gather.apply(part)


def mean(value: Tensor) -> Tensor:
    """Over the processes, without gradient. Divide by the mean of a count, so that every token weighs the same."""
    if world_size() == 1:
        return value.detach()
    total = value.detach().float().clone()
    dist.all_reduce(total)
    return total / world_size()


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """A weight that no process reached keeps no gradient."""
    if world_size() == 1:
        return
    reached = any_rank(*(weight.grad is not None for weight in parameters))
    for weight, anywhere in zip(parameters, reached, strict=True):
        if anywhere and weight.grad is None:
            weight.grad = torch.zeros_like(weight)
    gradients = [weight.grad for weight in parameters if weight.grad is not None]
    flat = mean(torch.cat([gradient.flatten() for gradient in gradients]))
    for gradient, values in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(values.view(gradient.shape))


def distributed_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with the processes taking items in turn. Each gets every result; those must lie on the CPU."""
    if world_size() == 1:
        yield from map(work, items)
        return
    remaining = iter(items)
    rank = dist.get_rank()
    while turn := list(islice(remaining, world_size())):
        with single_process():
            result = work(turn[rank]) if rank < len(turn) else None
        results: list[Any] = [None] * world_size()
        dist.all_gather_object(results, result)
        yield from results[: len(turn)]
