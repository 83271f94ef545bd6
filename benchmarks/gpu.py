"""Everything that the manual says about a GPU: doctor, the paper-size step, replay, and the demo.

Run on a quiet machine with a CUDA GPU of 12 GB or more: python benchmarks/gpu.py [--minutes M]
It downloads nothing. The last line is JSON; it exits with 1 if a part failed, after trying the others.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
MIRRORLAB = ("-m", "mirrorlab")
TIMED_STEPS = 30

Figures = dict[str, Any]


def python(*arguments: object) -> subprocess.CompletedProcess[str]:
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "MIRRORLAB_NO_DOWNLOAD": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=offline, stdout=subprocess.PIPE, encoding="utf-8", check=False)


def benchmark(script: str, *arguments: object) -> Figures:
    done = python(HERE / script, *arguments)
    return json.loads(done.stdout.strip().rpartition("\n")[2]) | {"passed": done.returncode == 0}


def doctor() -> Figures:
    found = json.loads(python(*MIRRORLAB, "doctor", "--device", "cuda", "--json").stdout)
    figures = {name: found[name] for name in ("device", "versions", "precision", "layout", "passed")}
    for check in found["checks"]:
        for error in ("loss_error", "gradient_error"):
            name = f"largest_{error}_{check['precision']}"
            figures[name] = max(figures.get(name, 0), float(f"{check[error] or 0:.2g}"))
    return figures


def demo(minutes: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        done = python(*MIRRORLAB, "run", "--device", "cuda", "--minutes", minutes, "--out", run)
        report = json.loads((run / "report.json").read_bytes())
    return {
        "minutes": minutes,
        "steps": {stage["name"]: stage["step"] for stage in report["stages"]},
        **{name: round(score["value"], 1) for name, score in report["scores"].items() if name.startswith("oracle")},
        "passed": done.returncode == 0,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=3, help="of the demo")
    minutes = parser.parse_args().minutes
    parts: dict[str, Callable[[], Figures]] = {
        "doctor": doctor,
        "step": lambda: benchmark("train_step.py", "--device", "cuda", "--steps", TIMED_STEPS),
        "replay": lambda: benchmark("replay.py"),
        "demo": lambda: demo(minutes),
    }
    found = {}
    for name, part in parts.items():
        started = time.monotonic()
        try:
            found[name] = part()
        except (json.JSONDecodeError, FileNotFoundError):  # it ended early, and has said why on standard error
            found[name] = {"passed": False}
        print(f"{name}, {time.monotonic() - started:.0f} s")
        for figure, value in found[name].items():
            print(f"  {figure}: {value}", flush=True)
    print(json.dumps(found))
    sys.exit(0 if all(figures["passed"] for figures in found.values()) else 1)


if __name__ == "__main__":
    main()
