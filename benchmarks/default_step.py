"""Images a second in the default recipe's GAN stage, on all cores, here and at an earlier commit.

Run on a quiet machine: python benchmarks/default_step.py [DATA] [--against COMMIT] [--preset NAME] [--rounds N]
The versions take turns, 16 steps at a time, so that both meet the same noise. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from earlier_commit import own_copy, versions

STEPS = 16  # every lazy loss is due equally often in so many


def serve(data: Path | None, preset: str) -> None:
    """For each line that it reads, it takes a turn, and prints its images a second and its first step's losses."""
    from mirrorlab.runs.data import load_data
    from mirrorlab.runs.recipes import DEFAULT_RECIPE, load_recipe, merged
    from mirrorlab.runs.settings import parse_settings
    from mirrorlab.train.doctor.gradients import untrained_job
    from mirrorlab.train.stages.graph import stage_graph
    from mirrorlab.training.devices import choose_device, keep_freed_memory
    from mirrorlab.training.trainer import Trainer

    keep_freed_memory()
    settings = parse_settings(merged(load_recipe(DEFAULT_RECIPE).values(preset), {"scenes": 256}))
    stage = stage_graph(settings)["t2i"]
    device = choose_device()
    with untrained_job(settings, stage, load_data(data, settings, quiet=True), device) as job:
        trainer = Trainer(job, stage.settings, device, ())
        for turn, _ in enumerate(sys.stdin):
            started = time.perf_counter()
            losses = [trainer.step(turn * STEPS + step) for step in range(STEPS)]
            rate = STEPS * stage.settings.batch / (time.perf_counter() - started)
            print(json.dumps([rate, losses[0]]), flush=True)


def take_turn(worker: subprocess.Popen[str]) -> tuple[float, dict[str, float]]:
    print(file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="by default the built-in scenes")
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--preset", default="laptop")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.data, arguments.preset)
        return
    options = [*sys.argv[1:], "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with versions(arguments.against) as found, ExitStack() as stack:
        workers = [
            stack.enter_context(
                subprocess.Popen([sys.executable, own_copy(__file__, one), *options], env=os.environ | one, **pipes)
            )
            for one in found.values()
        ]
        first_losses = [take_turn(worker)[1] for worker in workers]
        rounds = [[take_turn(worker)[0] for worker in workers] for _ in range(arguments.rounds)]
    figures = {name: median(rates) for name, rates in zip(found, zip(*rounds, strict=True), strict=True)}
    for name, rate in figures.items():
        print(f"{name:<10}{rate:7.1f} images a second")
    if arguments.against:
        ratios = [now / before for before, now in rounds]
        before, now = first_losses
        figures |= {"speedup": median(ratios), "least": min(ratios), "most": max(ratios)}
        figures["first_losses_apart"] = max(abs(now[name] / loss - 1) for name, loss in before.items())
    print(json.dumps({name: float(f"{value:.3g}") for name, value in figures.items()}))


if __name__ == "__main__":
    main()
