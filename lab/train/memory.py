"""Refuses networks that cannot fit in memory, as soon as their layers add up to that. Measures what a step needs."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mirrorlab.caption.checks import reads_text_encoder
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.errors import InputError
from mirrorlab.runs.components import Components
from mirrorlab.runs.settings import RunSettings
from mirrorlab.shared_encoders.image import SMALL
from mirrorlab.train.stages.graph import Stage
from mirrorlab.training.hardware import is_out_of_memory

COPIES = 4  # of a weight in training: itself, its gradient and Adam's two moments
SIZED_BY = {
    "text_encoder": "text.width or text.embedding",
    "trunk": "trunk.width or trunk.size",
    "damsm": "text.width",
    "captioner": "caption.width, caption.hidden or the number of layers",
    "losses": "the size of your own losses",
    "planner": "t2i.layout.width",
    "layout_gan": "t2i.layout.width",
    "code_encoder": "t2i.generator.code",
    "sketcher": "t2i.generator.widths",
    "generator": "t2i.generator.widths, max_width, noise, condition or prior.width, or text.width",
    "discriminator": "t2i.discriminator.width or text.width",
}


def total_memory(device: torch.device) -> int:
    """In bytes, and no more than a limit on the process leaves it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = psutil.virtual_memory().total + psutil.swap_memory().total
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            return min(total, max(limit - process.memory_info().vms, 0))
    return total


def build_within_memory(components: Components, stages: Sequence[Stage]) -> None:
    """Build the networks that the stages train."""
    settings = components.run.settings
    memory = total_memory(components.device)
    if not stages:
        return
    first = ["trunk", "text_encoder"] if reads_text_encoder(settings.caption) else ["trunk"]
    for name in (*first, *(name for stage in stages for name in stage.makes)):
        try:
            with _counting_weights(None if _is_pretrained(name, settings) else memory // COPIES):
                components.built(name)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            keys = SIZED_BY.get(name) or SIZED_BY[name.rpartition("_")[2]]
            raise InputError(
                f"The {name.replace('_', ' ')} is too large to train in the {memory / 1e9:.1f} GB of "
                f"{components.device}. Lower {keys}."
            ) from None


def _is_pretrained(name: str, settings: RunSettings) -> bool:
    """Its size is not ours to set, and most of it is never trained."""
    if name == "trunk":
        return settings.trunk.kind != SMALL
    if name == "text_encoder":
        return settings.text.encoder == "bert"
    return name.endswith("captioner") and CAPTIONERS[settings.caption.model].reads_images


@contextmanager
def _counting_weights(most: int | None) -> Iterator[None]:
    """A layer registers its weights before it fills them, so memory that is refused was never touched."""
    total = 0

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal total
        total += weight.nbytes
        if most is not None and total > most:
            raise MemoryError

    with register_module_parameter_registration_hook(count):
        yield


def memory_of(work: Callable[[], object], device: torch.device) -> int:
    """The most bytes that `work` holds at once, beyond those held before. Only CUDA counts its kernels' own too."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with _NewTensors() as tensors:
        work()
    return tensors.most


class _NewTensors(TorchDispatchMode):
    """Counts the bytes of each operator's results until they are freed. A view of its input takes none."""

    def __init__(self) -> None:
        super().__init__()
        self.held = 0
        self.most = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for address, storage in _storages(results).items():
            if address not in given:
                self._hold(storage.nbytes())
                weakref.finalize(storage, self._hold, -storage.nbytes())
        return results

    def _hold(self, change: int) -> None:
        self.held += change
        self.most = max(self.most, self.held)


def _storages(values: object) -> dict[int, torch.UntypedStorage]:
    storages = (value.untyped_storage() for value in tree_leaves(values) if isinstance(value, torch.Tensor))
    return {storage.data_ptr(): storage for storage in storages}
