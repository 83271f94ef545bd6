"""`mirrorlab score images`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.data_options import DataOptions, assigned
from mirrorlab.cli.networks import PROTOCOLS, Networks, Weights, by_network
from mirrorlab.cli.options import Overwrite, Plugins
from mirrorlab.cli.output import print_scores
from mirrorlab.eval.metric import image_metrics

METRICS = (
    f"Among {', '.join(metric.key for metric in image_metrics())}. By default those of "
    f"{', '.join(metric.key for metric in image_metrics() if metric.default)} that the inputs allow."
)
PAIR_BY = "What the images' names stand for, where several would fit: line, folder, caption-id, id or file."


def command(
    generated: Annotated[
        Path, typer.Argument(help="Generated images: a folder, an archive or an array; or .npz statistics.")
    ],
    real: Annotated[Path | None, typer.Argument(help="Real images in any of these forms, or a data set.")] = None,
    metrics: Annotated[list[str] | None, typer.Option(metavar="A,B", help=METRICS)] = None,
    protocol: Annotated[str | None, typer.Option(metavar="NAME", help=PROTOCOLS)] = None,
    network: Networks = None,
    weights: Weights = None,
    captions: Annotated[
        Path | None, typer.Option(help="The images' captions; by default GENERATED/captions.txt.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split to take, where --captions has several.")] = None,
    pair_by: Annotated[str | None, typer.Option(metavar="NAME", help=PAIR_BY)] = None,
    settings: DataOptions = None,
    fit_on: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Judge captions by a map fitted on this data set, not by CLIP.")
    ] = None,
    boxes: Annotated[Path | None, typer.Option(help="A COCO instances file with the layouts, for scene_fid.")] = None,
    trained_with: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Networks that training used; their scores are flagged.")
    ] = None,
    save_statistics: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Save the first folder's mean and covariance.")
    ] = None,
    overwrite: Overwrite = False,
    size: Annotated[
        int | None, typer.Option(help="The network's input size, if not its standard one; at most 1,024.")
    ] = None,
    plugins: Plugins = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or mps; by default the best present.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each score's protocol.")] = False,
) -> None:
    """Score generated images against real ones and against their captions."""
    from mirrorlab.eval.images import score_images
    from mirrorlab.training.devices import keeping_freed_memory

    with keeping_freed_memory():
        scores = score_images(
            generated,
            real,
            metrics or None,
            network=network,
            weights=by_network(weights),
            protocol=protocol,
            captions=captions,
            fit_on=fit_on,
            boxes=boxes,
            trained_with=trained_with,
            save_statistics=save_statistics,
            size=size,
            device=device,
            split=split,
            pair_by=pair_by,
            data_options=assigned(settings),
            overwrite=overwrite,
        )
    print_scores(scores, as_json)
