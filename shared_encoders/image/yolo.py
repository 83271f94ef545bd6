"""YOLO as a backbone, from an ultralytics checkpoint that is opened without running it.

No other module imports that library.
"""

import inspect
import logging
import math
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image.base import register_backbone
from mirrorlab.shared_encoders.image.detector import Detector, WithPlaces, pool_boxes
from mirrorlab.shared_encoders.image.features import ImageFeatures
from mirrorlab.shared_encoders.pretrained import Pretrained

IMPORT_VARIABLES = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "WORLD_SIZE": "1",  # or the import waits for every other process to import it too
}


@register_backbone("yolo")
class Yolo(Detector):
    """An ultralytics detector. Regions are pooled from the finest map that its head reads."""

    needs_source = True

    CONFIDENCE = 0.05
    OVERLAP = 0.7
    STRIDE = 32
    Options = WithPlaces

    def __init__(self, settings: WithPlaces, image_size: int) -> None:
        super().__init__(settings, image_size)
        if not Path(settings.source).is_file():
            raise InputError(f"trunk.name names the YOLO checkpoint {settings.source!r}, which is not a file.")
        if self.size % self.STRIDE:
            raise InputError(f"YOLO needs a trunk.size that is a multiple of {self.STRIDE}, not {self.size}.")
        try:
            network, self.suppress = load_yolo(Path(settings.source))
        except ImportError as error:
            raise InputError(str(error)) from error
        self.network = Pretrained(settings.name, network)
        self.kinds = [network.names[kind] for kind in range(len(network.names))]

    def features(self, images: Tensor) -> ImageFeatures:
        network = self.network.network
        levels: list[Tensor] = []
        with network.model[-1].register_forward_pre_hook(lambda head, inputs: levels.append(inputs[0][0])):
            raw = network((images + 1) / 2)[0].float()
        detections = self.suppress(raw, self.CONFIDENCE, self.OVERLAP, end2end=getattr(network, "end2end", False))
        scale = raw.new_tensor([self.size] * 4 + [1, 1])
        regions = pool_boxes(levels[0], [rows / scale for rows in detections], self.count, 1, self.places)
        return self.with_cells(regions, levels[0])


def load_yolo(path: Path) -> tuple[Any, Callable[..., Any]]:
    """The frozen detector, and the library's non-maximum suppression. An ImportError says what to install."""
    try:
        load = import_ultralytics("nn.tasks").torch_safe_load
        suppress = import_ultralytics("utils.nms").non_max_suppression
        if "safe_only" not in inspect.signature(load).parameters:
            raise ImportError("this version would execute the checkpoint")
    except ImportError as error:
        raise ImportError(f"YOLO needs a recent ultralytics ({error}): pip install -U 'mirrorlab[yolo]'.") from error
    model = _read_checkpoint(path, load).float().eval().requires_grad_(False)
    return model, partial(suppress, max_time_img=math.inf)  # past its time limit it finds nothing in the rest


def import_ultralytics(module: str) -> ModuleType:
    """A module of ultralytics, imported offline, with settings of its own, and leaving the process as it was."""
    first = "ultralytics" not in sys.modules
    with tempfile.TemporaryDirectory() as settings, _process_restored():
        os.environ.update(IMPORT_VARIABLES, YOLO_CONFIG_DIR=settings)
        imported = import_module(f"ultralytics.{module}")
    if first:
        logging.getLogger("ultralytics").handlers.clear()  # its errors then go to standard error
    return imported


@contextmanager
def _process_restored() -> Iterator[None]:
    """Undo what ultralytics changes. Its `Image.open`, for one, installs a package when an image is damaged."""
    with ExitStack() as undo:
        undo.callback(_set_environment, dict(os.environ))
        import cv2  # this import sets variables too

        for owner, name in ((Image, "open"), (torch, "save"), (cv2, "imread"), (cv2, "imwrite"), (cv2, "imshow")):
            undo.callback(setattr, owner, name, getattr(owner, name))
        undo.callback(cv2.setNumThreads, cv2.getNumThreads())
        undo.callback(torch.serialization.add_safe_globals, torch.serialization.get_safe_globals())
        undo.callback(torch.serialization.clear_safe_globals)
        undo.enter_context(torch._tensor_str.printoptions())
        undo.enter_context(np.printoptions())
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(redirect_stdout(sys.stderr))
        yield


def _set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _read_checkpoint(path: Path, load: Callable[..., Any]) -> Any:
    """From a copy with a plain name: ultralytics rewrites some names, and then searches for them online."""
    with tempfile.TemporaryDirectory() as folder, _process_restored():
        copy = shutil.copyfile(path, Path(folder, "detector.pt"))
        try:
            checkpoint, _ = load(copy, safe_only=True)
            model = checkpoint.get("ema") or checkpoint["model"]
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(
                f"{path} is not an ultralytics checkpoint that can be loaded without running it. "
                "If its download broke off, delete it and try again."
            ) from error
    if type(model).__name__ != "DetectionModel":
        raise InputError(f"{path} holds a {type(model).__name__}, where a YOLO detector is needed.")
    return model
