"""`mirrorlab search`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.options import Device, Json, ModelFolder, Plugins
from mirrorlab.cli.output import print_json
from mirrorlab.cli.use import image_named, pipeline_of
from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError


def command(
    query: Annotated[str, typer.Argument(metavar="TEXT_OR_PICTURE", help="A caption in quotes, or an image file.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The images to rank, with those in its sub-folders.")],
    model: ModelFolder = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many images to list.")] = 10,
    as_json: Json = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Rank a folder's images by the shared encoders, and list the nearest with their cosines."""
    from mirrorlab.corpus.io.images import find_images

    check_count("--top", top, 1, counts.IMAGES)
    if not (files := find_images(folder)):
        raise InputError(f"There are no images in {folder}.")
    from mirrorlab.inference.bulk.search import ranked

    found = ranked(pipeline_of(model, device), image_named(query) or query, files)[:top]
    if as_json:
        print_json([{"file": str(file), "score": round(score, 4)} for file, score in found])
    else:
        for file, score in found:
            print(file, f"{score:.3f}", sep="\t")
