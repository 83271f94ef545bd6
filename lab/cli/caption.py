"""`mirrorlab caption`."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mirrorlab.cli.options import Device, Given, Json, ModelFolder
from mirrorlab.cli.output import print_json
from mirrorlab.cli.use import pipeline_of
from mirrorlab.corpus import counts
from mirrorlab.corpus.counts import check_count
from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.io.files import key_of
from mirrorlab.corpus.io.outputs import Outputs

if TYPE_CHECKING:
    from mirrorlab.caption.captioner import Caption, Decoding
    from mirrorlab.caption.decoding.constraints import Constraints
    from mirrorlab.corpus.extras.types import Extras
    from mirrorlab.pipeline import Pipeline, Shown

MOST_MAPS = 100
NOVEL = "Novel objects"


def _option(metavar: str, text: str, networks: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=networks, show_default=False)


def caption(
    places: Annotated[list[Path], typer.Argument(metavar="PICTURE_OR_DIR...", help="Images, or folders of them.")],
    given: Given = None,
    model: ModelFolder = None,
    out: Annotated[Path | None, _option("FILE", "Write .csv, .jsonl or .json (COCO). Repeat it to continue.")] = None,
    ids: Annotated[Path | None, _option("FILE", "A COCO or nocaps image list, whose ids --out takes.")] = None,
    beam: Annotated[int | None, typer.Option(help="Beam width; 1 is greedy. By default the run's.")] = None,
    length_penalty: Annotated[
        float | None, _option("X", "Higher favours longer captions. By default the run's.")
    ] = None,
    sample: Annotated[float | None, _option("TEMPERATURE", "Draw words at random, in place of searching.")] = None,
    seed: Annotated[int | None, _option("N", "For --sample. Default: 0.")] = None,
    attention: Annotated[Path | None, _option("FILE.html", "Show where the model looked for each word.")] = None,
    features: Annotated[Path | None, _option("PATH", "For a model of precomputed features: these images'.")] = None,
    include: Annotated[
        list[str] | None, _option("WORDS", "A phrase that captions must hold; up to three.", NOVEL)
    ] = None,
    objects: Annotated[
        str | None, _option("SOURCE", "Name objects: from detr, yolo:FILE or a COCO file.", NOVEL)
    ] = None,
    min_score: Annotated[float | None, _option("X", "Of a detection. Default: 0.9, or 0 from a file.", NOVEL)] = None,
    hierarchy: Annotated[Path | None, _option("FILE", "Open Images' tree: a dog suppresses an animal.", NOVEL)] = None,
    class_names: Annotated[Path | None, _option("FILE", "The names of that tree's class ids.", NOVEL)] = None,
    word_forms: Annotated[Path | None, _option("FILE", "Other forms that a wanted word may take.", NOVEL)] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start --out anew, and replace files that mirrorlab did not write.")
    ] = False,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Describe images. One that cannot be read is named and skipped."""
    from mirrorlab.cli.caption_results import Results, check_ending, listed_ids, open_results, place_of

    if beam is not None:
        check_count("--beam", beam, 1, counts.BEAM)
    if objects is None and (hierarchy or class_names or min_score is not None):
        raise InputError("--hierarchy, --class-names and --min-score filter detections, so they need --objects.")
    if objects is not None and (include or sample is not None):
        raise InputError("--objects goes with neither --include nor --sample.")
    if (ids and not out) or (out and as_json):
        raise InputError("--ids needs --out." if not out else "Give --out or --json, not both.")
    if attention and attention.suffix.lower() != ".html":
        raise InputError(f"--attention writes a page, so its name must end in .html, unlike {attention}.")
    if out:
        check_ending(out)
    files = _files(places)
    files = list({place_of(file): file for file in files}.values()) if out else files
    numbers = listed_ids(files, ids) if ids else None
    read = [*files, given, ids, objects, features, hierarchy, class_names, word_forms]
    outputs = Outputs([attention], inputs=read, overwrite=overwrite, option="--attention")
    if out:
        Outputs([out], inputs=read, overwrite=True)  # Results knows whether a file can be continued
        Results(out, numbers, overwrite)
    pipeline = pipeline_of(model, device)
    decoding = pipeline.decoding(beam, length_penalty, sample)
    _warn_of_unused(decoding, beam, length_penalty, seed)
    if word_forms and not (include or objects):
        log.warning("--word-forms has no effect without --include or --objects.")
    if class_names and not hierarchy:
        log.warning("--class-names has no effect without --hierarchy.")
    if out and pipeline.settings.needs == "regions":
        log.warning("--out keeps one caption an image. --json gives every region's.")
    seed = seed or 0
    wanted = _wanted(pipeline, decoding, include or (), objects, min_score, hierarchy, class_names, word_forms)
    told = _told(pipeline, given, files)
    show = _shower(pipeline, wanted, features, told)
    problems = list[str]()
    chosen = [repr(decoding), seed, include, objects, min_score, *map(str, (features, hierarchy, word_forms))]
    chosen += sorted({repr(extras) for extras in told.values()}) if given else []
    with open_results(out, numbers, _source(pipeline, chosen), overwrite) if out else nullcontext() as results:
        left = results.resume(numbers or files) if results else files
        printed = []
        maps = list[tuple[str, Any, "Caption"]]()
        for file, shown, said in _described(pipeline, decoding, seed, left, show, problems, len(files) == 1, not out):
            if attention and len(maps) < MOST_MAPS:
                maps.append((str(file), shown.pixels, said))
            if results:
                results.add(file, said.text, said.confidence)
            elif as_json:
                printed.append({"file": str(file), "caption": said.text} | _regions(said))
            elif said.spots:
                for phrase, box, confidence in said.spots:
                    print(file, phrase, " ".join(f"{at:.3f}" for at in box), f"{confidence:.3f}", sep="\t")
            else:
                print(file, said.text, sep="\t")
        if results:
            results.list_unreadable(problems, outputs)
        if len(problems) == len(numbers or files):
            raise InputError("None of the images can be read.")
    if as_json:
        print_json(printed)
    if attention:
        _write_maps(outputs, attention, maps, len(left) - len(problems))


def _warn_of_unused(decoding: "Decoding", beam: int | None, length_penalty: float | None, seed: int | None) -> None:
    sampling = decoding.temperature is not None
    if sampling and beam is not None:
        log.warning("--beam has no effect with --sample.")
    if length_penalty is not None and (sampling or decoding.beam == 1):
        log.warning("--length-penalty has no effect with %s.", "--sample" if sampling else "a beam of 1")
    if seed is not None and not sampling:
        log.warning("--seed has no effect without --sample.")


def _write_maps(outputs: Outputs, path: Path, maps: Sequence[tuple[str, Any, "Caption"]], described: int) -> None:
    from mirrorlab.report.page import attention_page

    if not maps:
        log.warning("--attention has no effect, since no image was left to describe.")
        return
    if described > len(maps):
        log.warning("--attention shows only the first %d of the %d images.", len(maps), described)
    outputs.write(path, attention_page(maps))


def _files(places: Sequence[Path]) -> list[Path]:
    from mirrorlab.corpus.io.images import find_images

    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist.")
    files = [file for place in places for file in (find_images(place) if place.is_dir() else [place])]
    if not files:
        raise InputError(f"There are no images in {', '.join(map(str, places))}.")
    return files


def _told(pipeline: "Pipeline", given: Path | None, files: Sequence[Path]) -> dict[Path, "Extras"]:
    from mirrorlab.conditioning.written import for_each
    from mirrorlab.model import given_to_captioner

    return dict(zip(files, for_each(given_to_captioner(pipeline, given), len(files), "pictures"), strict=True))


def _regions(said: "Caption") -> dict[str, Any]:
    spots = [
        {"caption": phrase, "box": [round(at, 4) for at in box], "confidence": round(confidence, 4)}
        for phrase, box, confidence in said.spots
    ]
    return {"regions": spots} if spots else {}


def _source(pipeline: "Pipeline", options: object) -> str:
    from mirrorlab.training.checkpoints import digest

    weights = digest(pipeline.components.trained("captioner").state_dict())
    return key_of(weights, pipeline.settings.trunk.name, pipeline.settings.caption.pretrained, options)


def _wanted(
    pipeline: "Pipeline",
    decoding: "Decoding",
    include: Sequence[str],
    objects: str | None,
    min_score: float | None,
    hierarchy: Path | None,
    class_names: Path | None,
    word_forms: Path | None,
) -> Callable[[Path], "Constraints"]:
    from mirrorlab.caption.decoding.constraints import Constraints
    from mirrorlab.caption.decoding.objects import ObjectFilter
    from mirrorlab.cli.caption_objects import finder
    from mirrorlab.corpus.formats.object_files import read_class_names, read_hierarchy, read_word_forms

    forms = read_word_forms(word_forms) if word_forms else {}
    if objects is None:
        pipeline.check_wanted(constraints := Constraints.every(include, forms), decoding)
        return lambda file: constraints
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score lies between 0 and 1, not {min_score}.")
    general = read_hierarchy(hierarchy, read_class_names(class_names) if class_names else {}) if hierarchy else {}
    find, usual = finder(objects, pipeline.device)
    chooser = ObjectFilter(usual if min_score is None else min_score, general, forms)
    return lambda file: chooser.constraints(find(file))


def _shower(
    pipeline: "Pipeline", wanted: Callable[[Path], "Constraints"], features: Path | None, told: Mapping[Path, "Extras"]
) -> Callable[[Path], "Shown"]:
    """It raises an InputError for a file that cannot be described."""
    from mirrorlab.pipeline import Shown
    from mirrorlab.shared_encoders.image.bottom_up import BottomUp

    pipeline.components.trained("captioner")
    backbone = pipeline.components.trained("trunk")
    if features:
        if not isinstance(backbone, BottomUp):
            raise InputError(
                f"This model computes its own features, with {pipeline.settings.trunk.name}. Drop --features."
            )
        backbone.switch(features)

    def show(file: Path) -> Shown:
        if isinstance(backbone, BottomUp):
            backbone.key([str(file)])
        return Shown(pipeline.caption_pixels(file), [str(file)], wanted(file), told[file])

    return show


def _described(
    pipeline: "Pipeline",
    decoding: "Decoding",
    seed: int,
    files: Sequence[Path],
    show: Callable[[Path], "Shown"],
    problems: list[str],
    strict: bool,
    quiet: bool,
) -> Iterator[tuple[Path, "Shown", "Caption"]]:
    """Why a file was skipped is added to `problems`; or, if `strict`, raised."""
    from mirrorlab.training.progress import meter

    waiting: deque[tuple[Path, Shown]] = deque()

    def readable() -> Iterator["Shown"]:
        for file in files:
            try:
                waiting.append((file, show(file)))
            except InputError as error:
                if strict:
                    raise
                log.warning("%s", error)
                problems.append(str(error))
            else:
                yield waiting[-1][1]

    with meter("captions", quiet) as progress:
        for done, said in enumerate(pipeline.describe(readable(), decoding, seed), 1):
            yield *waiting.popleft(), said
            progress.show(done + len(problems), len(files))
