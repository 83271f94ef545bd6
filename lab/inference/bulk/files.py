"""Bulk captioning from Python."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from mirrorlab.inference.bulk.captioning import BulkCaptioner
from mirrorlab.inference.bulk.request import CaptionRequest, plan_captions
from mirrorlab.inference.captioning import CaptionText, text_of
from mirrorlab.inference.model import Model, load
from mirrorlab.inference.pipeline import default_captioner

Place = str | PathLike[str]


def caption_files(
    places: Place | Iterable[Place],
    out: Place | None = None,
    *,
    model: Model | Place | None = None,
    beam: int | None = None,
    overwrite: bool = False,
    quiet: bool = True,
) -> dict[Path, CaptionText]:
    """Caption image files and folders, as `mirrorlab caption` does; one that cannot be read is named and skipped.

    Returns the captions that this call made. With `out` (.csv, .jsonl or .json) they are written as they come, and
    calling it again captions only what that file lacks. The default `model` is "everyday".
    """
    paths = [Path(place) for place in ([places] if isinstance(places, str | PathLike) else places)]
    plan = plan_captions(CaptionRequest(paths, out=None if out is None else Path(out), beam=beam, overwrite=overwrite))
    if not isinstance(model, Model):
        model = Model(default_captioner(None)) if model is None else load(model)
    captioner = BulkCaptioner(model._pipeline, plan)
    if out is not None:
        return captioner.write_results(Path(out), quiet)
    return {file: text_of(caption) for file, caption in captioner.captions(quiet)}
