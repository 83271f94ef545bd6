"""`mirrorlab interpolate` and `probe`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.data_options import DataOptions, read_options
from mirrorlab.cli.options import MODEL, Device, Guidance, Json, ModelFolder, Overwrite, Plugins, Seed, listed
from mirrorlab.cli.output import print_json, print_scores
from mirrorlab.cli.use import pipeline_of
from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.outputs import Outputs
from mirrorlab.eval.score import scores_to_json


def interpolate(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The first caption, in quotes.")],
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="The last caption. Without it, the noise changes instead.")
    ] = None,
    model: ModelFolder = None,
    frames: Annotated[int, typer.Option(help="How many images, both ends included.")] = 8,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="The strip of images.")] = Path("interpolation.png"),
    guidance: Guidance = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Interpolate from one caption to another, or from this seed's noise to the next seed's."""
    if out.suffix.lower() != ".png":
        raise InputError(f"--out must name a .png file, not {out}.")
    check_count("--frames", frames, 2, counts.FRAMES)
    outputs = Outputs([out], overwrite=overwrite)
    from mirrorlab.evaluation.cycles.figures import strip
    from mirrorlab.inference.model import Model

    images = Model(pipeline_of(model, device)).interpolate(text, other, frames=frames, seed=seed, guidance=guidance)
    outputs.write(out, strip(images))
    print(out)


def probe(
    run: Annotated[Path, typer.Argument(help=MODEL)],
    judge: Annotated[
        Path, typer.Option(metavar="RUN", help="A run with another seed and backbone; its captioner judges.")
    ],
    data: Annotated[Path | None, typer.Argument(help="The data to score on. By default that of the run.")] = None,
    measures: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Among cheating, drift and swaps (the default), best_of and interpolation."),
    ] = None,
    samples: Annotated[int, typer.Option(help="How many test examples.")] = 200,
    rounds: Annotated[int | None, typer.Option(help="Round trips for the drift measure. Default: 4.")] = None,
    best_of: Annotated[int | None, typer.Option(help="Tries for the best_of measure. Default: 4.")] = None,
    swap: Annotated[
        list[str] | None, typer.Option(metavar="WORD,WORD", help="Words to swap, in place of colours; may be repeated.")
    ] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Also plot the drift curves.")] = None,
    settings: DataOptions = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Measure a run's cheating gap, drift and word swaps on held-out data, under an independent captioner."""
    from mirrorlab.evaluation.cycles.options import CycleOptions

    check_count("--samples", samples, 2, counts.SAMPLES)
    chosen: dict[str, object] = {"samples": samples}
    if measures:
        chosen["measures"] = tuple(listed(measures))
    if rounds is not None:
        check_count("--rounds", rounds, 1, counts.ROUNDS)
        chosen["rounds"] = rounds
    if best_of is not None:
        check_count("--best-of", best_of, 2, counts.BEST_OF)
        chosen["best_of"] = best_of
    if swap:
        chosen["swaps"] = tuple(tuple(one.split(",")) for one in swap)
    options = CycleOptions.model_validate(chosen)
    options.check()
    if not options.measures:
        raise InputError("--measures names no measure.")
    for field, name in options.unused().items():
        option = {"rounds": "--rounds", "best_of": "--best-of", "swaps": "--swap"}[field]
        log.warning("%s has no effect, since %s is not among the --measures.", option, name)
    if chart and ("drift" not in options.measures or chart.suffix.lower() != ".png"):
        raise InputError("--chart must name a .png file, and needs drift among the --measures.")
    reading = read_options(settings)
    outputs = Outputs([chart], inputs=[data], overwrite=overwrite, option="--chart")
    from mirrorlab.evaluation.cycles.figures import drift_chart
    from mirrorlab.evaluation.cycles.measures import measure
    from mirrorlab.inference.pipeline import open_pipeline
    from mirrorlab.runs.data import data_of, load_with

    pipeline, second = open_pipeline(run, device), open_pipeline(judge, device)
    pipeline.components.trained("generator")
    second.components.trained("captioner")
    own = pipeline.components.run
    found = measure(pipeline, second, load_with(data_of(own, data), own, reading), options)
    if as_json:
        print_json(scores_to_json(found.scores) | {"drift": found.drift})
    else:
        print_scores(found.scores, False)
    if chart:
        outputs.write(chart, drift_chart(found.drift))
