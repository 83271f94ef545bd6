"""`mirrorlab edit`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.options import Device, ModelFolder, Overwrite, Plugins, Seed
from mirrorlab.common.errors import InputError
from mirrorlab.common.outputs import Outputs


def edit(
    picture: Annotated[Path, typer.Argument(metavar="PICTURE", help="The image; its central square is edited.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the image should show, in quotes.")],
    model: ModelFolder = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A PNG file. Default: NAME-edited.png.")] = None,
    strength: Annotated[
        float | None, typer.Option(help="From 0, which only reconstructs the image, to 1. Default: 0.7.")
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For tdanet: white where the image is to be filled.")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Change an image to fit a text, with the default recipe or an editor."""
    out = out or Path(f"{picture.stem}-edited.png")
    if out.suffix.lower() != ".png":
        raise InputError(f"--out names a PNG file, so it must end in .png, unlike {out}.")
    outputs = Outputs([out], inputs=[picture, mask], overwrite=overwrite)
    from mirrorlab.corpus.io.sources import ImageFile, refuse_almost_black

    refuse_almost_black([ImageFile(picture)])
    from mirrorlab.inference.figures import png
    from mirrorlab.inference.model import load

    outputs.write(out, png(load(model, device=device).edit(picture, text, seed=seed, strength=strength, mask=mask)))
    print(out)
