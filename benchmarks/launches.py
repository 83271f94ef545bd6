"""Counts what keeps a GPU idle: the operators that the host launches, and the times that it waits for the device.

Run: python benchmarks/launches.py [--against COMMIT] [--cases NAME ...]
It needs no GPU: the tests' simulated one takes CUDA's paths. Views and allocations are no operators; an LSTM layer, a
fused optimiser and a `_foreach` operator are one each. A wait is a read by the host, or a blocking copy to the device.
Nothing is downloaded: pretrained backbones get seeded weights. The last line is JSON.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import Mock, patch

import torch
from earlier_commit import ROOT, result_of, versions
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

sys.path.append(str(ROOT / "tests"))
import strict_device

CASES = {  # recipe, preset and stage
    "default laptop": ("mirrorgan-latent", "laptop", "t2i"),
    "default tiny": ("mirrorgan-latent", "tiny", "t2i"),
    "mirrorgan-fast laptop": ("mirrorgan-fast", "laptop", "t2i"),
    "cross-entropy": ("dino-transformer", "laptop", "caption"),
    "self-critical": ("dino-transformer", "laptop", "scst"),
    "beam search": ("dino-transformer", "laptop", "caption"),
}
SMALL_BACKBONE = {"size": 32, "trunk": {"name": "resnet18"}}  # a captioner reads cached features, of whichever
STEPS = 16  # every lazy loss is due equally often in so many
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "unsafe_split"}
READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_consecutive"}


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.paused = False

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        result = operator(*arguments, **(named or {}))
        name = operator._opname
        given = strict_device.tensors_in(arguments)
        on_device = {strict_device.ours(tensor) for tensor in [*given, *strict_device.tensors_in(result)]}
        free = operator.is_view or name in FREE or torch.Tag.inplace_view in operator.tags
        if True in on_device and not (self.paused or free):
            if name in ("_to_copy", "copy_"):
                blocks = len(on_device) > 1 and not (named or {}).get("non_blocking")
            else:  # a host's indices are copied first
                blocks = any(tensor.ndim and not strict_device.ours(tensor) for tensor in given)
            self.count(name, blocks or name in READS)
        return result

    def count(self, name: str, waits: bool) -> None:
        self.counts.update(operators=1, waits=waits)


class Whole(TorchFunctionMode):
    """Counts the calls whose parts the dispatcher shows otherwise than on CUDA."""

    def __init__(self, counting: Counting) -> None:
        super().__init__()
        self.counting = counting

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        copies = function is torch.tensor and torch.device(named.get("device", "cpu")).type == strict_device.NAME
        reads = function is torch.Tensor.tolist and strict_device.ours(arguments[0])
        self.counting.paused = copies or reads or function in (torch.lstm, torch.gru)
        if self.counting.paused:
            self.counting.count(function.__name__, copies or reads)
        result = function(*arguments, **named)
        self.counting.paused = False
        return result


@contextmanager
def work_of(case: str) -> Iterator[Callable[[], int]]:
    """A function that does the work once more, and says how many steps or batches that was."""
    import timm
    from replay import seeded_model

    from mirrorlab.runs.data import load_data
    from mirrorlab.runs.recipes import load_recipe, merged
    from mirrorlab.runs.settings import parse_settings
    from mirrorlab.train.doctor.gradients import untrained_job
    from mirrorlab.train.stages.graph import stage_graph
    from mirrorlab.training import loop
    from mirrorlab.training.trainer import Trainer

    recipe, preset, name = CASES[case]
    changes = {"scenes": 128, name: {"precision": "fp32"}, "trunk": {"precision": "fp32"}}
    if name != "t2i":
        changes = merged(changes, SMALL_BACKBONE)
    settings = parse_settings(merged(load_recipe(recipe).values(preset), changes))
    stage = stage_graph(settings)[name]
    device = torch.device(strict_device.NAME)
    with (
        patch("timm.create_model", partial(seeded_model, timm.create_model)),
        patch("torch.optim.AdamW", partial(fused, torch.optim.AdamW)),
        patch("torch.nn.utils.clip_grad_norm_", partial(torch.nn.utils.clip_grad_norm_, foreach=True)),
        untrained_job(settings, stage, load_data(None, settings, quiet=True), device) as job,
    ):
        if case == "beam search":
            yield partial(search, job, job.context_at(0).image)
            return
        training = loop.Loop(Trainer(job, stage.settings, device, ()), None, Mock())
        training.step()
        yield lambda: len([training.step() for _ in range(STEPS)])


def fused(optimiser: Any, *given: Any, **named: Any) -> Any:
    return optimiser(*given, **named | {"fused": True})


def search(job: Any, image: Any) -> int:
    from mirrorlab.caption.decoding.beam import beam_search

    with torch.no_grad():
        beam_search(job.components["captioner"].eval(), image, 3, 16)
    return 1


def measure(case: str) -> dict[str, float]:
    with work_of(case) as work, Counting() as counting, Whole(counting):
        times = work()
    return {name: round(counting.counts[name] / times, 2) for name in ("operators", "waits")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        strict_device.install()
        print(json.dumps({case: measure(case) for case in arguments.cases}))
        return
    with versions(arguments.against) as found:
        counts = {name: result_of(__file__, one, "--here", "--cases", *arguments.cases) for name, one in found.items()}
    for case in arguments.cases:
        for name, one in counts.items():
            print(f"{case:<24}{name:<10}{one[case]['operators']:6.0f} operators{one[case]['waits']:7.2f} waits")
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
