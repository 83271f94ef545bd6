"""`mirrorlab evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.data_options import DataOptions, read_options
from mirrorlab.cli.networks import PROTOCOLS, Networks, Weights, by_network
from mirrorlab.cli.options import MODEL, Device, Json, Overwrite, Plugins, Step
from mirrorlab.cli.output import print_scores
from mirrorlab.eval.metric import Input, image_metrics, run_metrics

METRICS = (
    f"Only these. Of images: {', '.join(metric.key for metric in image_metrics() if Input.BOXES not in metric.needs)}. "
    f"Of the run: {', '.join(metric.key for metric in run_metrics())}. Of captions: those of `score captions`."
)


def command(
    run: Annotated[Path, typer.Argument(help=MODEL)],
    data: Annotated[Path | None, typer.Argument(help="The data to score on. By default that of the run.")] = None,
    protocol: Annotated[str, typer.Option(help=PROTOCOLS)] = "mirrorlab",
    metrics: Annotated[list[str] | None, typer.Option(metavar="A,B", help=METRICS)] = None,
    samples: Annotated[int | None, typer.Option(help="Score fewer images than the protocol asks.")] = None,
    network: Networks = None,
    weights: Weights = None,
    statistics: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Reference statistics for FID, in place of real images.")
    ] = None,
    captioner: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Another run, whose captioner re-describes the images.")
    ] = None,
    step: Step = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the prompts, and the generated and the real images.")
    ] = None,
    overwrite: Overwrite = False,
    settings: DataOptions = None,
    as_json: Json = False,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Score a run on held-out data under a named protocol."""
    files = by_network(weights)
    reading = read_options(settings)
    from mirrorlab.evaluation.evaluate import evaluate
    from mirrorlab.runs.folder import Run
    from mirrorlab.runs.locate import find_run
    from mirrorlab.training.devices import keeping_freed_memory

    with keeping_freed_memory():
        scores = evaluate(
            run,
            data,
            protocol=protocol,
            metrics=metrics or None,
            samples=samples,
            network=network,
            weights=files,
            statistics=statistics,
            captioner=captioner,
            device=device,
            data_options=reading,
            step=step,
            out=out,
            overwrite=overwrite,
        )
    print_scores(scores, as_json, fidelity=Run.open(find_run(run)).fidelity)
