"""Times the paper-size AttnGAN step (batch 20, 256 px): the plain one, and ours in fp32 and in the best precision.

Run on a quiet machine: python benchmarks/train_step.py [--device cuda] [--steps N]
Each runs in a process of its own. It needs about 10 GB of memory, and Linux or macOS.
The last line is JSON; it exits with 1 if the two steps differ by more than rounding.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import median

import torch
from step_pair import Case, Outcome, Plain, Tuned, differences

from mirrorlab.training.devices import has_bf16, keeping_freed_memory

SLACK = 2  # ours may lie so many times as far from the baseline as rounding alone moves the baseline


def exact(case: Case) -> AbstractContextManager[object]:
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if case.device == "cuda" else nullcontext()


def measure(which: str, case: Case, steps: int, outcome: Path) -> dict[str, float]:
    with nullcontext() if which == "baseline" else keeping_freed_memory():
        training = Plain(case) if which == "baseline" else Tuned(case, which)
        cuda = case.device == "cuda"
        with exact(case):
            torch.save(training.look(), outcome)
        seconds = []
        warm_up = 5 if cuda else 0  # on a CPU, the step above has warmed it
        for step in range(warm_up + steps):
            started = time.perf_counter()
            training.step(step)  # both end by reading their losses, which waits for the device
            seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": median(seconds[warm_up:]), "gb": (torch.cuda.max_memory_allocated() if cuda else peak) / 1e9}


def rounded_otherwise(case: Case) -> Outcome:
    """The baseline with each weight one float higher or lower. A rectifier near zero then falls on its other side."""
    training = Plain(case)
    for weight in (weight.data for network in training.networks for weight in network.parameters()):
        weight.copy_(weight.nextafter(weight + torch.randn_like(weight)))
    with exact(case):
        return training.look()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=3, help="timed, after the warm-up")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    case = Case(arguments.device)
    if arguments.only:
        print(json.dumps(measure(arguments.only[0], case, arguments.steps, Path(arguments.only[1]))))
        return
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for which in ["baseline", "fp32", *["bf16"] * has_bf16(torch.device(case.device))]:
            command = [sys.executable, __file__, *sys.argv[1:], "--only", which, str(Path(folder, which))]
            found[which] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            print(f"{which:<9}{found[which]['seconds']:8.3f} s a step{found[which]['gb']:7.2f} GB at most", flush=True)
        ours, plain = (torch.load(Path(folder, which), weights_only=True) for which in ("fp32", "baseline"))
    with keeping_freed_memory():
        apart = differences(ours, plain)
        rounding = differences(rounded_otherwise(case), plain)
    baseline = found.pop("baseline")
    speedups = {which: baseline["seconds"] / one["seconds"] for which, one in found.items()}
    memory = max(one["gb"] for one in found.values()) / baseline["gb"]
    differing = [name for name in apart if apart[name] > max(SLACK * rounding[name], 1e-5)]
    figures = {"speedup_fp32": speedups["fp32"], "speedup_best": max(speedups.values()), "memory_ratio": memory}
    for which, one in {"baseline": baseline, **found}.items():
        figures |= {f"{which}_seconds": one["seconds"], f"{which}_gb": one["gb"]}
    figures |= apart | {f"{name}_by_rounding": value for name, value in rounding.items()}
    print(json.dumps({name: float(f"{value:.3g}") for name, value in figures.items()} | {"differing": differing}))
    sys.exit(1 if differing else 0)


if __name__ == "__main__":
    main()
