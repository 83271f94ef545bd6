"""`mirrorlab export`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.options import MODEL, Overwrite, Plugins, Step


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help=MODEL)],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="NAME.safetensors, NAME.onnx, or a folder for the Hugging Face Hub.")
    ],
    step: Step = None,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
) -> None:
    """Write a model to share, without its training state."""
    from mirrorlab.model import load

    print(load(run, device="cpu", step=step).export(file, overwrite=overwrite))
