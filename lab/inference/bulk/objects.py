"""The words that each image's caption must hold: those of --include, or the names of the objects detected in it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mirrorlab.caption.captioner import Decoding
from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.decoding.objects import ObjectFilter
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.formats.locate import key_of_image
from mirrorlab.corpus.formats.object_files import (
    Detection,
    read_class_names,
    read_detections,
    read_hierarchy,
    read_word_forms,
)
from mirrorlab.corpus.io.images import open_image
from mirrorlab.eval.images.networks.detectors import DETR
from mirrorlab.inference.bulk.request import CaptionRequest
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.shared_encoders.image import BACKBONES, Backbone, BackboneSettings, build_backbone

SIZE = 640
SURE = 0.9
Finder = Callable[[Path], list[Detection]]


def _is_detector(name: str) -> bool:
    backbone = BACKBONES.get(name.partition(":")[0])
    return bool(backbone and backbone.detects_objects)


def detector_for(name: str, device: torch.device, size: int = SIZE) -> Backbone:
    if not _is_detector(name):
        raise InputError(f"{name!r} is no detector. Name detr, detr:NAME_OR_DIR or yolo:FILE.pt.")
    settings = BackboneSettings(name=f"detr:{DETR}" if name == "detr" else name, precision="auto")
    return build_backbone(settings, size).to(device)


@torch.no_grad()
def in_image(detector: Backbone, image: Image.Image) -> list[Detection]:
    """The detector sees the whole image, squashed to a square."""
    pixels = np.asarray(image.resize((detector.size, detector.size), Image.Resampling.BICUBIC))
    found = detector(to_tensor(pixels[None], detector.anchor.device)).tensors()
    rows = zip(*(found[column][0].tolist() for column in ("kinds", "scores", "boxes")), strict=True)
    return [Detection(detector.kinds[kind].lower(), score, tuple(box)) for kind, score, box in rows if score]


def finder(source: str, device: torch.device) -> tuple[Finder, float]:
    """From a detector's name or a file of detections; and the confidence below which they are dropped by default."""
    if _is_detector(source) and not Path(source).is_file():
        detector = detector_for(source, device)
        return lambda file: in_image(detector, open_image(file)), SURE
    known = read_detections(Path(source))

    def find(file: Path) -> list[Detection]:
        if (key := key_of_image(file.name)) not in known:
            raise InputError(f"{file} is not among the images of {source}.")
        return known[key]

    return find, 0.0


def constraints_for(request: CaptionRequest, pipeline: Pipeline, decoding: Decoding) -> Callable[[Path], Constraints]:
    forms = read_word_forms(request.word_forms) if request.word_forms else {}
    if request.objects is None:
        constraints = Constraints.every(request.include or (), forms)
        pipeline.captioning.check_wanted(constraints, decoding)
        return lambda file: constraints
    if request.min_score is not None and not 0 <= request.min_score <= 1:
        raise InputError(f"--min-score lies between 0 and 1, not {request.min_score}.")
    general = {}
    if request.hierarchy:
        names = read_class_names(request.class_names) if request.class_names else {}
        general = read_hierarchy(request.hierarchy, names)
    find, default_score = finder(request.objects, pipeline.device)
    object_filter = ObjectFilter(default_score if request.min_score is None else request.min_score, general, forms)
    return lambda file: object_filter.constraints(find(file))
