"""The share of a GAN step that goes into its batch, and a whole run's peak memory with ten times the images.

Run: python benchmarks/data_loading.py [--images N] [--steps N]
It trains the default recipe at `laptop` size on generated JPEG files. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image
from read_data import peak_megabytes

import mirrorlab
from mirrorlab.runs.context import StageContext
from mirrorlab.training.devices import keep_freed_memory
from mirrorlab.training.trainer import Trainer


def generate(folder: Path, images: int) -> None:
    rng = np.random.default_rng(0)
    words = np.array([f"word{number}" for number in range(1500)])
    folder.mkdir()
    for number in range(images):
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((96, 96)).save(
            folder / f"{number}.jpg"
        )
        captions = (" ".join(rng.choice(words, 12)) for _ in range(5))
        (folder / f"{number}.txt").write_text("\n".join(captions), encoding="utf-8")


def measure(folder: Path, steps: int) -> dict[str, float]:
    """The encoders see every image once, so every page of both caches is read."""
    seconds: Counter[str] = Counter()

    def timed(name: str, work: Callable[..., Any], counts: Callable[..., bool]) -> Callable[..., Any]:
        def call(*given: Any, **named: Any) -> Any:
            started = time.perf_counter()
            result = work(*given, **named)
            seconds[name] += (time.perf_counter() - started) * counts(*given)
            return result

        return call

    settings = {"report.write": False, "encoders.epochs": 1, "caption.steps": steps, "t2i.steps": steps}
    with (
        patch.object(
            StageContext, "batch_at", timed("batch", StageContext.batch_at, lambda _, stage, *rest: stage == "t2i")
        ),
        patch.object(
            Trainer, "advance", timed("step", Trainer.advance, lambda trainer, _: "generator" in trainer.live)
        ),
    ):
        mirrorlab.run(folder / "data", folder / "run", minutes=600, settings=settings, device="cpu", quiet=True)
    return {"loading_share": seconds["batch"] / seconds["step"], "megabytes": peak_megabytes()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000, help="of the smaller set")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--only", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    keep_freed_memory()
    if arguments.only:
        print(json.dumps(measure(arguments.only, arguments.steps)))
        return
    found = []
    for images in (arguments.images, 10 * arguments.images):
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder, "data"), images)
            command = [sys.executable, __file__, *sys.argv[1:], "--only", folder]
            cache = {"MIRRORLAB_CACHE": folder}
            found.append(json.loads(subprocess.check_output(command, env=os.environ | cache)))
        share, megabytes = found[-1].values()
        print(f"{images:>7,} images: batches take {share:.1%} of a step; peak {megabytes:,.0f} MB", flush=True)
    figures = {
        "loading_share": max(one["loading_share"] for one in found),
        "memory_growth": found[1]["megabytes"] / found[0]["megabytes"] - 1,
    }
    print(json.dumps({name: round(value, 4) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
