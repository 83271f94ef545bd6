"""`mirrorlab data annotate`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.data_options import DataOptions, read_options
from mirrorlab.cli.options import Device, Overwrite
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.outputs import Outputs


def annotate(
    data: Annotated[Path, typer.Argument(help="A folder of captioned images, or its annotation file.")],
    out: Annotated[
        Path | None, typer.Option(help="The .json file; by default instances-model-labelled.json, with the data.")
    ] = None,
    detector: Annotated[str, typer.Option(help="detr, detr:NAME_OR_DIR or yolo:FILE.pt.")] = "detr",
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Less confident detections are left out.")] = 0.9,
    size: Annotated[int, typer.Option(min=32, max=2048, help="The side at which the detector sees an image.")] = 640,
    settings: DataOptions = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Give each image boxes and labels from a detector, for the recipes that learn from layouts and graphs."""
    from mirrorlab.corpus.formats.annotated import INSTANCES, MODEL_LABELLED
    from mirrorlab.corpus.loading.check import groups_of
    from mirrorlab.corpus.loading.read import existing, read_corpus
    from mirrorlab.inference.bulk.annotating import as_instances, detections, named_images
    from mirrorlab.training.devices import choose_device

    root = existing(data) if data.is_dir() else existing(data).parent
    out = out or root / f"instances-{MODEL_LABELLED}.json"
    if out.suffix.lower() != ".json":
        raise InputError(f"The boxes are written as JSON, so {out} should end in .json.")
    outputs = Outputs([out], inputs=[data], overwrite=overwrite)
    corpus = read_corpus(data, read_options(settings))
    images = named_images([example for group in groups_of(corpus).values() for example in group], root)
    found = dict(detections(images, detector, size, choose_device(device)))
    instances = as_instances(found, min_score, {"detector": detector, "size": size})
    if not (notes := instances["annotations"]):
        raise InputError(f"{detector} finds nothing with a confidence of {min_score} in {data}. Lower --min-score.")
    outputs.write_json(out, instances)
    print(out)
    with_objects = len({note["image_id"] for note in notes})
    log.info("%d %s boxes in %d of the %d images.", len(notes), MODEL_LABELLED, with_objects, len(images))
    if not (re.fullmatch(INSTANCES, out.name) and out.resolve().is_relative_to(root.resolve())):
        log.warning("Training reads this file only from %s, and under a name that begins with 'instances'.", root)
