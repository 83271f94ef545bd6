"""`mirrorlab generate` and `cycle`."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirrorlab.cli.options import Device, Given, Guidance, ModelFolder, Overwrite, Plugins, Seed, Step
from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, log, some, some_quoted
from mirrorlab.common.outputs import MARKS, Outputs, other_files

if TYPE_CHECKING:
    from mirrorlab.inference.pipeline import Pipeline
    from mirrorlab.runs.conditioning.generator import Pixels

NUMBERED = re.compile(r"\d{5,6}(-\d+)?\.png")
ROUND = re.compile(r"round-\d+\.png")
GRID_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".pdf": "PDF"}
GRID_SIDE = 50


def pipeline_of(model: Path | None, device: str | None, step: str | None = None) -> "Pipeline":
    from mirrorlab.inference.pipeline import open_pipeline

    pipeline = open_pipeline(model, device, step)
    if model is None:
        log.info("Using the built-in model, which knows only flowers. %s", _how_to_name_a_run())
    return pipeline


def captioner_of(model: Path | None, device: str | None) -> "Pipeline":
    from mirrorlab.inference.pipeline import default_captioner, open_pipeline

    if model is not None:
        return open_pipeline(model, device)
    log.info("Using the everyday captioner; --model builtin knows flowers. %s", _how_to_name_a_run())
    return default_captioner(device)


def _how_to_name_a_run() -> str:
    nearby = sorted(index.parent for index in Path("runs").glob("*/run.json"))
    return "Name your own run with --model" + (f", such as --model {nearby[0]}." if nearby else ".")


def warn_of_unfamiliar(file: Path) -> None:
    """Directly after the line with its caption."""
    sys.stdout.flush()
    log.warning("%s is unlike the model's training images, so its caption may be wrong.", file)


def image_named(argument: str) -> Path | None:
    """The file, unless the argument is a caption."""
    from mirrorlab.corpus.io.images import is_image_name

    # os.path, unlike Path, takes a caption that is too long for a file name without an error.
    return Path(argument) if os.path.isfile(argument) or is_image_name(argument) else None  # noqa: PTH113


def generate(
    texts: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]...", help="The captions, each in quotes.")
    ] = None,
    sources: Annotated[
        list[Path] | None, typer.Option("--from", metavar="FILE", help="A file of one caption a line; may be repeated.")
    ] = None,
    given: Given = None,
    model: ModelFolder = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the images go.")] = Path("generated"),
    count: Annotated[int, typer.Option(help="Images for each caption.")] = 1,
    best_of: Annotated[
        int | None, typer.Option(metavar="N", help="Generate each N times, and keep what the captioner finds most apt.")
    ] = None,
    grid: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write one labelled figure: .png, .jpg or .pdf.")
    ] = None,
    guidance: Guidance = None,
    captioner_guidance: Annotated[
        float | None, typer.Option(help="Follow the captioner's gradient while sampling; try 0.2. 0 is none.")
    ] = None,
    step: Step = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Generate images from captions."""
    check_count("--count", count, 1, counts.COPIES)
    if best_of is not None:
        check_count("--best-of", best_of, 1, counts.BEST_OF)
    files = sources or []
    listing = out / "captions.txt"
    lines = _prompts(texts or (), files)
    if not lines and not given:
        raise InputError("Give a caption, or --from FILE.")
    rereading = not texts and len(files) == 1 and listing.exists() and listing.samefile(files[0])
    outputs = Outputs(inputs=[*files, given], overwrite=overwrite)
    _check(outputs, out, lines, count, rereading)
    figures = Outputs([grid], inputs=[*files, given], overwrite=overwrite, option="--grid")
    if grid and grid.suffix.lower() not in GRID_FORMATS:
        raise InputError(f"--grid must end in one of {', '.join(GRID_FORMATS)}, unlike {grid}.")
    pipeline = pipeline_of(model, device, step).with_guidance(guidance).with_sampling(best_of, captioner_guidance)
    from mirrorlab.inference.figures import png
    from mirrorlab.inference.model import drawn_from

    drawn, images = drawn_from(pipeline, lines, given, seed, count)
    if drawn != lines:
        _check(outputs, out, drawn, count, rereading)
    if grid and max(len(drawn), count) > GRID_SIDE:
        raise InputError(f"--grid takes at most {GRID_SIDE} captions, and as many images of each.")
    kept = []
    for number, (path, pixels) in enumerate(zip(_paths(out, len(drawn), count), images, strict=True)):
        if number == 0 and not _repeats_unmarked(out, drawn, count):  # only once the model has shown that it draws
            _remove_earlier(outputs, out, len(drawn))
            if not rereading:
                outputs.write_all({listing: _listed(drawn)})
        outputs.write_all({path: png(pixels)})
        kept += [pixels] if grid else []
        print(path)
    if grid:
        dropped = [pipeline.prompts.dropped_words(caption) for caption in drawn]
        figures.write(grid, _figure(drawn, dropped, kept, GRID_FORMATS[grid.suffix.lower()]))
        print(grid)
    if not rereading:
        outputs.write_all({listing: _listed(drawn)})


def _remove_earlier(outputs: Outputs, out: Path, lines: int) -> None:
    """Before captions.txt changes, so that not even a command that is stopped leaves them beside the new captions."""
    others = outputs.remove_earlier(other_files(out, NUMBERED, ()))
    for path in others:
        if _line_of(path) < lines and outputs.overwrite:
            outputs.remove(path)
    if staying := [path.name for path in others if _line_of(path) >= lines]:
        log.warning("%s also holds images of yours that captions.txt does not describe: %s.", out, some(staying))


def _line_of(image: Path) -> int:
    return int(image.stem.partition("-")[0])


def _figure(
    captions: Sequence[str], dropped: Sequence[Sequence[str]], images: Sequence["Pixels"], file_format: str
) -> bytes:
    from mirrorlab.evaluation.report.grids import labelled_grid, undrawable
    from mirrorlab.inference.figures import encoded

    if lacking := undrawable(captions):
        log.warning("The font of --grid lacks %s, which it shows as boxes.", some_quoted(lacking))
    count = len(images) // len(captions)
    rows = [images[start : start + count] for start in range(0, len(images), count)]
    remarks = [f"Dropped: {', '.join(words)}" if words else "" for words in dropped]
    return encoded(labelled_grid(captions, rows, remarks), file_format, quality=95)


def _prompts(texts: Sequence[str], files: Sequence[Path]) -> list[str]:
    from mirrorlab.common.text import read_text
    from mirrorlab.corpus.formats.markup import uncoloured

    prompts = [" ".join(text.split()) for text in texts]
    for file in files:
        before = len(prompts)
        for line in re.finditer(r"\S.*", uncoloured(read_text(file))):
            if (length := line.end() - line.start()) > counts.PROMPT_CHARACTERS:
                raise InputError(
                    f"Prompt {len(prompts) - before + 1:,} of {file} has {length:,} characters; "
                    f"the limit is {counts.PROMPT_CHARACTERS:,}."
                )
            if len(prompts) == counts.IMAGES:
                raise InputError(f"{file} holds captions for more images than the limit of {counts.IMAGES:,}.")
            prompts.append(" ".join(line[0].split()))
        if len(prompts) == before:
            raise InputError(f"{file} holds no caption.")
    return prompts


def _paths(out: Path, lines: int, count: int) -> Iterator[Path]:
    for line in range(lines):
        for copy in range(count):
            yield out / (f"{line:05d}.png" if count == 1 else f"{line:05d}-{copy}.png")


def _listed(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode("utf-8", errors="replace")


def _check(outputs: Outputs, out: Path, lines: Sequence[str], count: int, rereading: bool) -> None:
    if len(lines) * count > counts.IMAGES:
        raise InputError(
            f"{len(lines):,} captions with --count {count} make more images than the limit of {counts.IMAGES:,}."
        )
    if lines and not _repeats_unmarked(out, lines, count):
        listing = None if rereading else out / "captions.txt"
        others = other_files(out, NUMBERED, _paths(out, len(lines), count))
        paired = [path for path in others if _line_of(path) < len(lines)]  # scores would give them the new captions
        outputs.check(chain([listing], _paths(out, len(lines), count), paired))


def _repeats_unmarked(out: Path, lines: Sequence[str], count: int) -> bool:
    """Whether the folder seems to hold this very output, without marks. The first image that differs is refused."""
    listing = out / "captions.txt"
    if (out / MARKS).exists() or not listing.is_file() or listing.read_bytes() != _listed(lines):
        return False
    return all(path.is_file() for path in _paths(out, len(lines), count))


def cycle(
    start: Annotated[str, typer.Argument(metavar="TEXT_OR_PICTURE", help="A caption in quotes, or an image file.")],
    model: ModelFolder = None,
    rounds: Annotated[int, typer.Option(help="How many images to generate.")] = 1,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the images go.")] = Path("cycle"),
    keep_layout: Annotated[
        bool, typer.Option("--keep-layout", help="Change each image only as far as its words change.")
    ] = False,
    guidance: Guidance = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Generate an image from a caption, describe it, and generate from that description. Also writes drift curves."""
    check_count("--rounds", rounds, 1, counts.ROUNDS)
    origin = image_named(start)
    paths = [out / f"round-{number}.png" for number in range(1, rounds + 1)]
    others = [out / name for name in ("strip.png", "drift.png", "cycle.json")]
    outputs = Outputs([*paths, *others], inputs=[origin], overwrite=overwrite)
    pipeline = pipeline_of(model, device).with_guidance(guidance)
    from mirrorlab.evaluation.cycles.captioner import RunCaptioner
    from mirrorlab.evaluation.cycles.drift import kept
    from mirrorlab.evaluation.cycles.figures import drift_chart, strip
    from mirrorlab.inference.figures import png
    from mirrorlab.inference.model import Round, round_trips

    trips: list[Round] = []
    record = []
    for path, trip in zip(paths, round_trips(pipeline, origin or start, rounds, seed, keep_layout), strict=True):
        if not trips:
            print(trip.text)
            if origin and getattr(trip.text, "unfamiliar", None):
                warn_of_unfamiliar(origin)
        outputs.write(path, png(trip.picture))
        print(f"-> {path} -> {trip.caption}")
        trips.append(trip)
        record.append({"text": trip.text, "picture": path.name, "caption": trip.caption})
    drawn = [pipeline.pixels(trip.picture) for trip in trips]
    shown = drawn if origin is None else [pipeline.captioning.pixels(origin), *drawn]
    judge = RunCaptioner(pipeline)
    left = kept(judge, [trips[0].text] * rounds, shown[:1] * rounds, [trip.caption for trip in trips], drawn)
    drift = {name: values.round(4).tolist() for name, values in left.items()}
    outputs.write(out / "strip.png", strip(shown))
    outputs.write(out / "drift.png", drift_chart({f"{name} kept": values for name, values in drift.items()}))
    summary = {"format": 1, "start": start, "seed": seed, "rounds": record, "drift": drift}
    outputs.write_json(out / "cycle.json", summary)
    outputs.remove_earlier(other_files(out, ROUND, paths))
