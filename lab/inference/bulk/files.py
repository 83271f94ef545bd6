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
    """Caption image files, and return the captions that this call made. An unreadable file is named and skipped.

    Args:
        places: Images, or folders of them.
        out: A .csv, .jsonl or .json file that is written as captions come. A second call adds only what it lacks.
        model: The captioner, as for `load`. By default it is "everyday".
        beam: The beam width. By default it is the run's.
        overwrite: Start `out` anew.
        quiet: Show no progress.
    """
    paths = [Path(place) for place in ([places] if isinstance(places, str | PathLike) else places)]
    plan = plan_captions(CaptionRequest(paths, out=None if out is None else Path(out), beam=beam, overwrite=overwrite))
    if not isinstance(model, Model):
        model = Model(default_captioner(None)) if model is None else load(model)
    captioner = BulkCaptioner(model._pipeline, plan)
    if out is not None:
        return captioner.write_results(Path(out), quiet)
    return {file: text_of(caption) for file, caption in captioner.captions(quiet)}
