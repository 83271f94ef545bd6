"""What `mirrorlab caption` is asked to do, and all that can be checked before torch and a model are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, unknown
from mirrorlab.common.outputs import Outputs
from mirrorlab.corpus.io.images import find_images
from mirrorlab.corpus.io.sources import ImageFile, refuse_almost_black
from mirrorlab.inference.bulk.formats import FORMATS
from mirrorlab.inference.bulk.results import Results, listed_ids, place_of


@dataclass(frozen=True)
class CaptionRequest:
    """Each field is the command's option of that name."""

    places: Sequence[Path]  # images, or folders of them
    given: Path | None = None
    features: Path | None = None

    out: Path | None = None
    ids: Path | None = None
    attention: Path | None = None
    overwrite: bool = False

    beam: int | None = None
    length_penalty: float | None = None
    guidance: float | None = None
    sample: float | None = None
    seed: int | None = None

    include: list[str] | None = None
    objects: str | None = None
    min_score: float | None = None
    hierarchy: Path | None = None
    class_names: Path | None = None
    word_forms: Path | None = None


@dataclass(frozen=True)
class CaptionPlan:
    """A checked request."""

    request: CaptionRequest
    files: list[Path]
    ids: dict[Path, int | str] | None  # of the files that `request.ids` lists; only those are captioned
    outputs: Outputs


def plan_captions(request: CaptionRequest) -> CaptionPlan:
    """Finds the images, and refuses outputs that would replace an input or a user's file. It writes nothing."""
    _check_options(request)
    files = _image_files(request.places)
    if request.out:
        files = list({place_of(file): file for file in files}.values())
    ids = listed_ids(files, request.ids) if request.ids else None
    inputs = [*files, request.given, request.ids, request.objects, request.features]
    inputs += [request.hierarchy, request.class_names, request.word_forms]
    outputs = Outputs([request.attention], inputs=inputs, overwrite=request.overwrite, option="--attention")
    if request.out:
        Outputs([request.out], inputs=inputs, overwrite=True)  # Results knows whether a file can be continued
        Results(request.out, ids, request.overwrite)
    refuse_almost_black([ImageFile(file) for file in files])
    return CaptionPlan(request, files, ids, outputs)


def _check_options(request: CaptionRequest) -> None:
    if request.beam is not None:
        check_count("--beam", request.beam, 1, counts.BEAM)
    if request.objects is None and (request.hierarchy or request.class_names or request.min_score is not None):
        raise InputError("--hierarchy, --class-names and --min-score filter detections, so they need --objects.")
    if request.objects is not None and (request.include or request.sample is not None):
        raise InputError("--objects goes with neither --include nor --sample.")
    if request.ids and not request.out:
        raise InputError("--ids needs --out.")
    if request.attention and request.attention.suffix.lower() != ".html":
        raise InputError(f"--attention writes a page, so its name must end in .html, unlike {request.attention}.")
    if request.out and request.out.suffix.lower() not in FORMATS:
        raise unknown("ending of --out,", request.out.suffix, FORMATS)


def _image_files(places: Sequence[Path]) -> list[Path]:
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist.")
    files = [file for place in places for file in (find_images(place) if place.is_dir() else [place])]
    if not files:
        raise InputError(f"There are no images in {', '.join(map(str, places))}.")
    return files
