"""Runs a benchmark's part in a process of its own, on this tree's code or on that of an earlier commit."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
Environment = dict[str, str]


@contextmanager
def versions(commit: str | None) -> Iterator[dict[str, Environment]]:
    """By name, the environments of the commit's code and of the installed code. Each runs its own benchmarks."""
    if commit is None:
        yield {"now": {}}
        return
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], check=True, stdout=subprocess.PIPE).stdout
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        tree = Path(folder, "tree")
        files.extractall(tree, filter="data")
        project = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))
        for package, source in sorted(project["tool"]["setuptools"]["package-dir"].items()):
            (tree / source).rename(Path(folder, *package.split(".")))
        yield {commit: {"PYTHONPATH": folder, "BENCHMARKS": str(tree / "benchmarks")}, "now": {}}


def own_copy(script: str, environment: Environment) -> Path:
    return Path(environment.get("BENCHMARKS", ROOT / "benchmarks"), Path(script).name)


def result_of(script: str, environment: Environment, *arguments: object) -> Any:
    """The JSON on the last line that the script prints."""
    command = [sys.executable, own_copy(script, environment), *map(str, arguments)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | environment).stdout
    return json.loads(printed.splitlines()[-1])
