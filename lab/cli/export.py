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
    with_captions: Annotated[
        bool,
        typer.Option(
            "--with-captions", help="Include six training captions as examples, and all that the model looks up."
        ),
    ] = False,
    with_hashes: Annotated[
        bool, typer.Option("--with-hashes", help="Include the hashes that tell whether it trained on an image.")
    ] = False,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
) -> None:
    """Write a model to share, without its training state, captions, image hashes or paths."""
    from mirrorlab.inference.model import load

    model = load(run, device="cpu", step=step)
    print(model.export(file, with_captions=with_captions, with_hashes=with_hashes, overwrite=overwrite))
