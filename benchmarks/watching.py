"""What watching costs the default recipe: sample sheets, the Fréchet distance, snapshots and the live page.

Run: python benchmarks/watching.py [DATA] [--steps N]
They are timed inside one run, and set against the rest of its GAN stage. Short runs validate most often.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import mirrorlab
from mirrorlab.runs.folder import Run
from mirrorlab.train import logger
from mirrorlab.train.stages import gan_validation
from mirrorlab.training.devices import keep_freed_memory

WATCHING = {
    "drawing the samples": (gan_validation, "preview"),
    "the Fréchet distance": (gan_validation, "frechet_value"),
    "sheets and snapshots": (logger.RunLogger, "validated"),
    "the page": (logger, "write_progress"),
}


def timed(function: Callable[..., Any], seconds: Counter[str], name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments, **named)
        seconds[name] += time.perf_counter() - started  # type: ignore[assignment]
        return result

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--steps", type=int, default=512)
    arguments = parser.parse_args()
    keep_freed_memory()
    seconds = Counter[str]()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        options: dict[str, Any] = {"quiet": True, "settings": {"report.write": False, "t2i.steps": arguments.steps}}
        mirrorlab.run(arguments.data, folder, steps=8, stage="caption", **options)
        for name, (owner, member) in WATCHING.items():
            patches.enter_context(mock.patch.object(owner, member, timed(getattr(owner, member), seconds, name)))
        record = Run.open(mirrorlab.run(arguments.data, folder, **options)).stage("t2i")
    assert record is not None
    rest = record.seconds - seconds.total()
    for name, spent in (*seconds.items(), ("all", seconds.total())):
        print(f"{name}: {spent:.2f} s, {spent / rest:.1%} of the other {rest:.0f} s")


if __name__ == "__main__":
    main()
