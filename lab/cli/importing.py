"""`mirrorlab import`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    files: Annotated[
        list[Path],
        typer.Argument(help="In any order: generator, text and image encoder, captions.pickle, discriminators."),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    vectors: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For StackGAN++: train/char-CNN-RNN-embeddings.pickle.")
    ] = None,
    tiled_mask: Annotated[
        bool, typer.Option("--tiled-mask", help="Misalign the padding mask, as the official code does.")
    ] = False,
    align_corners: Annotated[
        bool | None,
        typer.Option("--align-corners/--no-align-corners", help="In DAMSM's resize. By default only for DM-GAN."),
    ] = None,
) -> None:
    """Make a run of official checkpoints: DAMSM, StackGAN++, AttnGAN, DM-GAN, MirrorGAN or DF-GAN."""
    from mirrorlab.runs.importing.run import import_checkpoints

    print(import_checkpoints(files, out, vectors=vectors, tiled_mask=tiled_mask, align_corners=align_corners))
