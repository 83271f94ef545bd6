"""Where `mirrorlab caption --objects` gets each image's detections."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.formats.object_files import Detection, read_detections
from mirrorlab.corpus.formats.region_files import key_of_image
from mirrorlab.corpus.io.images import open_image
from mirrorlab.eval.images.networks.detectors import DETR
from mirrorlab.shared_encoders.image.backbones import DETECTORS, BackboneSettings, build_backbone

SIZE = 640
SURE = 0.9
Finder = Callable[[Path], list[Detection]]


def detector(name: str, device: torch.device, size: int = SIZE) -> Finder:
    """It sees the whole image, squashed to a square."""
    backbone = build_backbone(BackboneSettings(name=name, precision="auto"), size).to(device)

    @torch.no_grad()
    def find(file: Path) -> list[Detection]:
        pixels = np.asarray(open_image(file).resize((size, size), Image.Resampling.BICUBIC))
        found = backbone(to_tensor(pixels[None], device)).tensors()
        rows = zip(*(found[column][0].tolist() for column in ("kinds", "scores", "boxes")), strict=True)
        return [Detection(backbone.kinds[kind].lower(), score, tuple(box)) for kind, score, box in rows if score]

    return find


def finder(source: str, device: torch.device) -> tuple[Finder, float]:
    """From a detector's name or a file of detections; and the confidence below which they are dropped by default."""
    if not Path(source).is_file() and source.partition(":")[0] in DETECTORS:
        return detector(f"detr:{DETR}" if source == "detr" else source, device), SURE
    known = read_detections(Path(source))

    def find(file: Path) -> list[Detection]:
        if (key := key_of_image(file.name)) not in known:
            raise InputError(f"{file} is not among the images of {source}.")
        return known[key]

    return find, 0.0
