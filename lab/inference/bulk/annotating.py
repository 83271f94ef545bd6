"""Boxes and labels for a data set's images, from a detector, in the format of COCO's instances."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch

from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.common.files import cache_dir, key_of, write_json
from mirrorlab.common.text import read_json
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.formats.annotated import MODEL_LABELLED
from mirrorlab.corpus.formats.object_files import Detection
from mirrorlab.corpus.io.sources import ImageFile, ImageSource
from mirrorlab.corpus.loading.cache import stamps_of
from mirrorlab.inference.bulk.objects import detector_for, in_image
from mirrorlab.shared_encoders.pretrained import pretrained_in
from mirrorlab.training.progress import meter

SAVED_EVERY = 100  # images
Found = tuple[tuple[int, int], list[Detection]]
"""An image's width and height, and all that was detected in it."""


def named_images(examples: Sequence[Example], root: Path) -> dict[str, ImageSource]:
    """Each whole image, under the name by which training finds its boxes again."""
    named = list[tuple[str, ImageSource]]()
    for example in examples:
        if isinstance(example.image, ImageFile):
            path = example.image.path
            named.append(((path.relative_to(root) if path.is_relative_to(root) else path).as_posix(), ImageFile(path)))
        else:
            named.append((example.id, example.image))
    if alike := [name for name, count in Counter(name for name, _ in {*named}).items() if count > 1]:
        raise InputError(f"Different images have the same id, so their boxes would be mixed up: {some_quoted(alike)}.")
    return dict(named)


def detections(
    images: dict[str, ImageSource], name: str, size: int, device: torch.device
) -> Iterator[tuple[str, Found]]:
    """They are cached, so a command that was interrupted goes on where it stopped."""
    backbone = detector_for(name, device, size)
    stamps = stamps_of([*images.values()])
    memo = cache_dir("detections") / f"{key_of(name, size, pretrained_in(backbone), stamps)}.json"
    known: dict[str, Any] = {}
    with suppress(InputError):
        known = read_json(memo)
    try:
        with meter("annotate", False) as progress:
            for done, ((file, source), stamp) in enumerate(zip(images.items(), stamps, strict=True), 1):
                if stamp not in known:
                    try:
                        image = source.open()
                    except InputError as error:
                        log.warning("%s", error)
                        continue
                    known[stamp] = image.size, [*map(astuple, in_image(backbone, image))]
                    if len(known) % max(SAVED_EVERY, len(images) // 50) == 0:
                        write_json(memo, known)
                (width, height), rows = known[stamp]
                yield file, ((width, height), [Detection(*row) for row in rows])
                progress.show(done, len(images))
    finally:
        write_json(memo, known)


def as_instances(found: dict[str, Found], least_score: float, method: dict[str, object]) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, object]] = []
    kinds = dict[str, int]()
    for number, (file, ((width, height), seen)) in enumerate(found.items(), 1):
        images.append({"id": number, "file_name": file, "width": width, "height": height})
        for one in seen:
            left, top, right, bottom = one.box
            box = [round(x, 1) for x in (left * width, top * height, (right - left) * width, (bottom - top) * height)]
            if one.score >= least_score and box[2] > 0 and box[3] > 0:
                kind = kinds.setdefault(one.name, len(kinds) + 1)
                note = {"id": len(annotations) + 1, "image_id": number, "category_id": kind, "bbox": box}
                annotations.append(
                    note | {"area": round(box[2] * box[3], 1), "iscrowd": 0, "score": round(one.score, 4)}
                )
    return {
        "info": {"origin": MODEL_LABELLED, **method, "min_score": least_score},
        "categories": [{"id": number, "name": name} for name, number in kinds.items()],
        "images": images,
        "annotations": annotations,
    }
