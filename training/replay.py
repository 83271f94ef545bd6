"""Records a training step as a CUDA graph and replays it: small kernels cost more to launch than to run."""

import dataclasses
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import torch
from torch import Tensor

from mirrorlab.common.errors import log

Result = TypeVar("Result")
PLAIN_STEPS = 2  # they make the optimiser's state, and choose kernels


def tensors_of(context: object) -> Iterator[Tensor]:
    if isinstance(context, Tensor):
        yield context
    elif dataclasses.is_dataclass(context):
        for field in dataclasses.fields(context):
            yield from tensors_of(getattr(context, field.name))


class Replay(Generic[Result]):
    """Calls `work`: plainly at first, then once more to see that it never waits for the host, then from a recording."""

    def __init__(self, work: Callable[[object], Result], device: torch.device) -> None:
        self.work = work
        self.stream = torch.cuda.Stream(device)
        self.calls = 0
        self.recordable = True
        self.recording: tuple[torch.cuda.CUDAGraph, list[Tensor], Result] | None = None

    def __call__(self, context: object) -> Result:
        self.calls += 1
        if self.calls <= PLAIN_STEPS or not self.recordable:
            return self.work(context)
        if self.calls == PLAIN_STEPS + 1:
            return self._watch(context)
        self.recording = self.recording or self._record(context)
        graph, inputs, result = self.recording
        fresh = list(tensors_of(context))
        if [tensor.shape for tensor in fresh] != [tensor.shape for tensor in inputs]:
            return self.work(context)
        for kept, new in zip(inputs, fresh, strict=True):
            kept.copy_(new)
        graph.replay()
        return result

    def _watch(self, context: object) -> Result:
        gc.collect()  # a graph left over from an earlier step would tie the gradients to the default stream
        torch.cuda.synchronize(self.stream.device)
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self.stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self.work(context)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self.stream.synchronize()
        if waits := [entry for entry in caught if "called a synchronizing" in str(entry.message)]:
            log.info("This step waits for the host (%s:%d), so it is not replayed.", waits[0].filename, waits[0].lineno)
            self.recordable = False
        return result

    def _record(self, context: object) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Result]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            result = self.work(context)
        return graph, list(tensors_of(context)), result
