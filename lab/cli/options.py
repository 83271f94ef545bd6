"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.common.scripts import load_plugin

Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. By default the best one present.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that mirrorlab did not write, or that were changed since.")
]
Seed = Annotated[int, typer.Option(help="Chooses the noise.")]
Guidance = Annotated[
    float | None, typer.Option(help="More follows the text better, and varies less; 1 is none. By default the run's.")
]
MODEL = "A run's folder, an exported model, a Hugging Face Hub name, builtin or everyday."
ModelFolder = Annotated[Path | None, typer.Option("--model", metavar="RUN", help=MODEL)]
Step = Annotated[
    str | None, typer.Option(metavar="N|best", help="A snapshot of the generator, in place of its last weights.")
]
Given = Annotated[
    Path | None,
    typer.Option(metavar="FILE.json", help="The extra input that the model takes, such as boxes or a style."),
]


def listed(values: Sequence[str] | None) -> list[str]:
    """The names in a list option, which takes commas and may be repeated."""
    names = (name.strip() for value in values or () for name in value.split(","))
    return list(dict.fromkeys(filter(None, names)))


def _load(paths: list[Path] | None) -> list[Path] | None:
    for path in paths or ():
        load_plugin(path)
    return paths


Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", callback=_load, help="Run this file, to add your own parts."),
]
