"""`mirrorlab caption`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mirrorlab.cli.options import Device, Given, Json, ModelFolder, Plugins
from mirrorlab.cli.output import print_json
from mirrorlab.cli.use import captioner_of, warn_of_unfamiliar
from mirrorlab.common.errors import InputError

if TYPE_CHECKING:
    from mirrorlab.caption.captioner import Caption

NOVEL = "Novel objects"


def _option(metavar: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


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
    guidance: Annotated[
        float | None, _option("X", "More is more specific and less fluent; 1 is none. By default the run's.")
    ] = None,
    sample: Annotated[float | None, _option("TEMPERATURE", "Sample words at random, in place of searching.")] = None,
    seed: Annotated[int | None, _option("N", "The seed for --sample. Default: 0.")] = None,
    attention: Annotated[Path | None, _option("FILE.html", "Show where the model looked for each word.")] = None,
    features: Annotated[
        Path | None, _option("PATH", "These images' features, for a model of precomputed ones.")
    ] = None,
    include: Annotated[
        list[str] | None, _option("WORDS", "A phrase that captions must hold; up to three.", NOVEL)
    ] = None,
    objects: Annotated[
        str | None, _option("SOURCE", "Name objects: from detr, yolo:FILE or a COCO file.", NOVEL)
    ] = None,
    min_score: Annotated[
        float | None, _option("X", "The least confidence of a detection. Default: 0.9, or 0 from a file.", NOVEL)
    ] = None,
    hierarchy: Annotated[Path | None, _option("FILE", "Open Images' tree: a dog suppresses an animal.", NOVEL)] = None,
    class_names: Annotated[Path | None, _option("FILE", "The names of that tree's class ids.", NOVEL)] = None,
    word_forms: Annotated[Path | None, _option("FILE", "Other forms that a wanted word may take.", NOVEL)] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start --out anew, and replace files that mirrorlab did not write.")
    ] = False,
    as_json: Json = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Describe images, by default with the everyday captioner. One that cannot be read is named and skipped."""
    from mirrorlab.inference.bulk.request import CaptionRequest, plan_captions

    if out and as_json:
        raise InputError("Give --out or --json, not both.")
    request = CaptionRequest(
        places,
        given=given,
        features=features,
        out=out,
        ids=ids,
        attention=attention,
        overwrite=overwrite,
        beam=beam,
        length_penalty=length_penalty,
        guidance=guidance,
        sample=sample,
        seed=seed,
        include=include,
        objects=objects,
        min_score=min_score,
        hierarchy=hierarchy,
        class_names=class_names,
        word_forms=word_forms,
    )
    plan = plan_captions(request)
    from mirrorlab.inference.bulk.captioning import BulkCaptioner  # after the checks, since it imports torch
    from mirrorlab.training.devices import keeping_freed_memory

    captioner = BulkCaptioner(captioner_of(model, device), plan)
    with keeping_freed_memory():
        if out:
            captioner.write_results(out)
        elif as_json:
            print_json([_as_json(file, result) for file, result in captioner.captions()])
        else:
            for file, result in captioner.captions():
                _print_lines(file, result)
    if attention:
        captioner.write_attention(attention)


def _as_json(file: Path, result: "Caption") -> dict[str, Any]:
    row: dict[str, Any] = {"file": str(file), "caption": result.text}
    if result.unfamiliar:
        row["unfamiliar"] = True
    if result.spots:
        row["regions"] = [
            {"caption": phrase, "box": [round(at, 4) for at in box], "confidence": round(confidence, 4)}
            for phrase, box, confidence in result.spots
        ]
    return row


def _print_lines(file: Path, result: "Caption") -> None:
    """One for the image, or from a dense captioner one for each region."""
    if not result.spots:
        print(file, result.text, sep="\t")
    for phrase, box, confidence in result.spots:
        print(file, phrase, " ".join(f"{at:.3f}" for at in box), f"{confidence:.3f}", sep="\t")
    if result.unfamiliar:
        warn_of_unfamiliar(file)
