"""The tutorial's commands and its script run as typed."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def steps():
    """Python's arguments for each step, in order. The installation is the one `sh` block, and is left out."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    for language, block in blocks:
        if language == "python":
            yield ["-c", block]
        elif language == "console":
            yield from (["-m", *shlex.split(line)] for line in re.findall(r"^\$ (.*)", block, re.MULTILINE))


def front_page(command, **options):
    """On a free port, since the default one may be taken."""
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, **options) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            with build_opener(ProxyHandler({})).open(address, timeout=60) as reply:
                return reply.read().decode()
        finally:
            server.terminate()


@pytest.mark.release
def test_the_tutorial_runs_as_typed(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty hub")}
    options = {"cwd": tmp_path, "env": offline, "encoding": "utf-8"}
    for step in steps():
        command = [sys.executable, *step]
        if step[2:3] == ["serve"]:
            assert "Round trip" in front_page(command, **options)
        else:
            done = subprocess.run(command, capture_output=True, **options)
            assert done.returncode == 0, f"{shlex.join(step)}\n{done.stderr}"

    for path in ("generated/00002.png", "attention.html", "cycle/round-3.png", "runs/my-folder/report.html"):
        assert (tmp_path / path).is_file()
    scores = json.loads((tmp_path / "runs/scenes/report.json").read_bytes())["scores"]
    assert scores["oracle_one_object"]["value"] > 40  # chance is 4
    table = (tmp_path / "comparison/comparison.md").read_text(encoding="utf-8")
    assert "| no-cycle |" in table
    assert "Not ranked" not in table
    with_loss, without = (
        json.loads((tmp_path / "runs" / name / "report.json").read_bytes())["scores"]["r_precision_small_judge"]
        for name in ("cycle", "no-cycle")
    )
    assert with_loss["interval"][0] > without["interval"][1]
