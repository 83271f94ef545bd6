"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. By default the best one present.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option(help="Chooses the noise.")]
ModelFolder = Annotated[Path | None, typer.Option("--model", metavar="RUN", help="The folder of a trained run.")]
