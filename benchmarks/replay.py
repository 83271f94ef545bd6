"""Holds `t2i.replay` to the plain GAN step on a CUDA GPU, and times both.

Run: python benchmarks/replay.py [RECIPE:PRESET ...]
Nothing is downloaded: pretrained backbones get seeded weights. The last line is JSON; a mismatch exits with 1.
"""

import argparse
import json
import sys
import time
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import timm
import torch

from mirrorlab.runs.data import load_data
from mirrorlab.runs.recipes import load_recipe, merged
from mirrorlab.runs.settings import parse_settings
from mirrorlab.train.doctor.gradients import untrained_job
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training.trainer import Trainer

CASES = ["mirrorgan-latent:tiny", "mirrorgan-latent:laptop", "mirrorgan-fast:laptop", "attngan:laptop"]
COMPARED = 24  # steps; even one with lazy terms is recorded and replayed within the compared ones
TIMED = 40
SLOW_RATE = 1e-7
TOLERANCES = {"losses": 0.01, "weights": 0.2}
DEVICE = torch.device("cuda")


@dataclass(frozen=True)
class Outcome:
    losses: torch.Tensor  # of every term in every compared step
    moved: torch.Tensor  # how each weight changed in them
    seconds: float  # a step
    recorded: bool


def seeded_model(create, name, **options):
    return create(name, **options | {"pretrained": False})


def train(recipe: str, preset: str, replay: bool) -> Outcome:
    """At a very low rate: at the usual one, a GAN soon turns the GPU's own rounding into another course."""
    slow = {"optimiser": {"rate": SLOW_RATE}}
    changes = {"scenes": 128, "t2i": {"replay": replay, "generator": slow, "discriminator": slow}}
    settings = parse_settings(merged(load_recipe(recipe).values(preset), changes))
    stage = stage_graph(settings)["t2i"]
    data = load_data(None, settings, quiet=True)
    with (
        patch("timm.create_model", partial(seeded_model, timm.create_model)),
        untrained_job(settings, stage, data, DEVICE) as job,
    ):
        trainer = Trainer(job, stage.settings, DEVICE, ())
        before = torch.cat([weight.detach().flatten() for weight in trainer.live.parameters()])
        losses = [loss for step in range(COMPARED) for loss in trainer.step(step).values()]
        moved = torch.cat([weight.detach().flatten() for weight in trainer.live.parameters()]) - before
        started = time.perf_counter()
        for step in range(COMPARED, COMPARED + TIMED):
            trainer.step(step)  # it ends by reading its losses, which waits for the GPU
        seconds = (time.perf_counter() - started) / TIMED
    recorded = bool(trainer.replays) and all(one.recording for one in trainer.replays.values())
    return Outcome(torch.tensor(losses), moved, seconds, recorded)


def compare(case: str) -> dict[str, float | bool]:
    plain, replayed = (train(*case.split(":"), replay) for replay in (False, True))
    errors = {
        "losses": ((replayed.losses - plain.losses).abs() / plain.losses.abs().clamp(min=1)).max().item(),
        "weights": ((replayed.moved - plain.moved).norm() / plain.moved.norm()).item(),
    }
    passed = replayed.recorded and all(errors[name] <= TOLERANCES[name] for name in errors)
    times = {"plain_ms": 1000 * plain.seconds, "replayed_ms": 1000 * replayed.seconds}
    figures = times | {"speedup": plain.seconds / replayed.seconds} | errors
    return {name: float(f"{value:.3g}") for name, value in figures.items()} | {
        "recorded": replayed.recorded,
        "passed": passed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    found = {}
    for case in parser.parse_args().cases:
        found[case] = compare(case)
        print(case, found[case], flush=True)
    print(json.dumps(found))
    sys.exit(0 if all(row["passed"] for row in found.values()) else 1)


if __name__ == "__main__":
    main()
