"""Detectors of COCO's 80 kinds of object, for SOA."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from mirrorlab.common.errors import unknown
from mirrorlab.eval.images.networks.backbones import IMAGENET
from mirrorlab.eval.images.networks.weights import describe_file, describe_model, judge_source, weights_file
from mirrorlab.eval.images.pixels import normalised, to_tensor
from mirrorlab.shared_encoders.hub import WeightsUnavailable
from mirrorlab.shared_encoders.image.detr import load_detr
from mirrorlab.shared_encoders.image.yolo import load_yolo
from mirrorlab.training.devices import choose_device, laid_out

DETECTORS = ("yolo", "detr")
YOLO = "https://github.com/ultralytics/assets/releases/download/v8.3.0/yolov3u.pt"
DETR = "facebook/detr-resnet-50"
CONFIDENCE = 0.5
OVERLAP = 0.4
YOLO_SIZE = 256
DETR_SIZE = 480
DETR_LONGEST = 800


@dataclass(frozen=True)
class Detector:
    """`detect` gives the kinds of object, among `labels`, that it finds in an RGB image."""

    name: str
    protocol: Mapping[str, Any]
    labels: frozenset[str]
    detect: Callable[[Image.Image], set[str]]
    device: torch.device


def load_detector(name: str = "yolo", *, weights: str | Path | None = None, device: Any = None) -> Detector:
    """`weights` is an ultralytics checkpoint for YOLO; a hub name or a saved folder for DETR."""
    if name not in DETECTORS:
        raise unknown("detector", name, DETECTORS)
    where = choose_device(device)
    return _load_yolo(weights_file(YOLO, weights), where) if name == "yolo" else _load_detr(weights or DETR, where)


def _load_detr(source: str | Path, device: torch.device) -> Detector:
    model = load_detr(judge_source(source))
    names = model.config.id2label
    protocol = {**describe_model(source, model), "resize": "bilinear", "size": DETR_SIZE, "confidence": CONFIDENCE}
    model.to(device)

    def detect(image: Image.Image) -> set[str]:
        scale = min(DETR_SIZE / min(image.size), DETR_LONGEST / max(image.size))
        width, height = (max(32, round(side * scale)) for side in image.size)
        pixels = normalised(image.resize((width, height), Image.Resampling.BILINEAR), *IMAGENET)[None]
        logits = model(laid_out(pixels.to(device))).logits[0]  # [queries, kinds + "nothing"]
        confidence, kinds = logits.softmax(dim=1)[:, :-1].max(dim=1)
        return {names[kind] for kind in kinds[confidence > CONFIDENCE].tolist()}

    return Detector("detr", protocol, frozenset(names.values()), detect, device)


def _load_yolo(path: Path, device: torch.device) -> Detector:
    try:
        model, non_max_suppression = load_yolo(path)
    except ImportError as error:
        raise WeightsUnavailable(f"{error} Or use --network detr.") from error
    model.to(device)
    names = dict(model.names)
    protocol = {**describe_file(path), "resize": "bicubic", "size": YOLO_SIZE, "confidence": CONFIDENCE, "nms": OVERLAP}

    def detect(image: Image.Image) -> set[str]:
        pixels = to_tensor(image.resize((YOLO_SIZE, YOLO_SIZE), Image.Resampling.BICUBIC))[None] / 255
        found = model(pixels.to(device))
        boxes = non_max_suppression(found, CONFIDENCE, OVERLAP, end2end=getattr(model, "end2end", False))[0]
        return {names[int(kind)] for kind in boxes[:, 5].tolist()}

    return Detector("yolo", protocol, frozenset(names.values()), detect, device)
