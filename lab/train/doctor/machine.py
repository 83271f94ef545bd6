"""The facts of a machine that bear on a run: versions, precision, memory, disk and weights."""

import platform
import shutil
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch
from huggingface_hub import try_to_load_from_cache

from mirrorlab.common.files import cache_dir
from mirrorlab.eval.images.networks.backbones import CLIP, TENSORFLOW_INCEPTION
from mirrorlab.training import hardware
from mirrorlab.training.devices import memory_format, precision_on, why_gpu_is_passed_over

LIBRARIES = ("mirrorlab", "torchvision", "transformers", "timm", "numpy")
ON_THE_HUB = {
    "timm/resnet18.a1_in1k": "the laptop backbone",
    "intfloat/e5-small-v2": "the default recipe's word pieces",
    "timm/inception_v3.tv_in1k": "the paper backbone, and FID and IS on torchvision's network",
    "facebook/dinov2-small": "captioners' backbone, and a judge",
    "timm/resnet50.a1_in1k": "a judge",
    "sentence-transformers/all-MiniLM-L6-v2": "a judge, and the small BERT",
    "google-bert/bert-base-uncased": "the paper BERT",
    "facebook/detr-resnet-50": "regions for captioners",
    "google/siglip-base-patch16-224": "R-precision and CMMD",
    "timm/vgg16.tv_in1k": "LPIPS",
    CLIP: "CLIPScore",
}


@dataclass(frozen=True)
class Weights:
    name: str
    use: str
    present: bool


@dataclass(frozen=True)
class Machine:
    versions: dict[str, str]
    device: str
    unused_gpu: str | None  # why the machine's GPU is not the default device
    precision: str  # what "auto" comes to
    layout: str
    free_memory: int  # bytes, on the device
    free_disk: dict[str, int]  # bytes, by folder
    weights: list[Weights]


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "torch": str(torch.__version__)}
    if torch.cuda.is_available():
        found |= {"CUDA": str(torch.version.cuda), "cuDNN": str(torch.backends.cudnn.version())}
    return found | {library: version(library) for library in LIBRARIES}


def _weights() -> list[Weights]:
    found = []
    for name, use in ON_THE_HUB.items():
        files = (try_to_load_from_cache(name, file) for file in ("model.safetensors", "pytorch_model.bin"))
        found.append(Weights(name, use, any(isinstance(file, str) for file in files)))
    name = TENSORFLOW_INCEPTION.rpartition("/")[2]
    return [*found, Weights(name, "FID, IS and KID", Path(torch.hub.get_dir(), "checkpoints", name).is_file())]


def examine(device: torch.device) -> Machine:
    return Machine(
        _versions(),
        hardware.describe(device),
        why_gpu_is_passed_over(),
        precision_on(device, "auto"),
        "channels-last" if memory_format(device) == torch.channels_last else "channels-first",
        hardware.free_memory(device),
        {str(folder): shutil.disk_usage(folder).free for folder in (Path.cwd(), cache_dir("pictures").parent)},
        _weights(),
    )
