"""The networks through which images are scored. Each owns its resize and its normalisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.features import FeatureExtractor, in_two_passes
from mirrorlab.eval.images.networks import inception
from mirrorlab.eval.images.networks.clip import CLIP_LIKE, load_clip
from mirrorlab.eval.images.networks.weights import (
    describe_file,
    describe_model,
    given_weights,
    judge_source,
    load_state,
    read_state,
    weights_file,
)
from mirrorlab.eval.images.pixels import normalised
from mirrorlab.training.devices import choose_device, laid_out, memory_format

TENSORFLOW_INCEPTION = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth"
)
TORCHVISION_INCEPTION = "https://download.pytorch.org/models/inception_v3_google-0cc3c7bd.pth"
DINOV2 = "facebook/dinov2-small"
CLIP = CLIP_LIKE["clip"]
TORCHVISION = "inception-torchvision"
FINETUNED = "inception-finetuned"
RESNET50 = "timm/resnet50.a1_in1k"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Weights = str | Path | None


@dataclass(frozen=True)
class _Inception:
    address: str | None
    tensorflow: bool
    prepare: Callable[..., Tensor]  # of an image and a `size`
    resize: str
    on_hub: str | None = None


INCEPTIONS = {
    "inception": _Inception(TENSORFLOW_INCEPTION, True, inception.tensorflow_input, "TensorFlow bilinear"),
    "inception-clean": _Inception(TENSORFLOW_INCEPTION, True, inception.clean_input, "antialiased bicubic, unrounded"),
    TORCHVISION: _Inception(
        TORCHVISION_INCEPTION, False, inception.dmgan_input, "bilinear, DM-GAN's range", "timm/inception_v3.tv_in1k"
    ),
    FINETUNED: _Inception(None, False, inception.finetuned_input, "bilinear"),
}
NETWORKS = (*INCEPTIONS, "dinov2", "resnet50", *CLIP_LIKE)


def load_network(
    name: str, *, weights: Weights = None, size: int | None = None, device: Any = None
) -> FeatureExtractor:
    """One of NETWORKS, "timm/MODEL", or a CLIP-like model's Hub name. Raises WeightsUnavailable when its weights
    cannot be had.

    `weights` is a Hub name or a saved folder; for Inception and timm models, it may also be a state dict.
    """
    check_network_name(name)
    smallest = inception.SMALLEST if name in INCEPTIONS else 32
    if size is not None:
        limits.check_range(f"The input size of {name}", size, smallest, limits.INPUT_SIZE)
    where = choose_device(device)
    if name in INCEPTIONS:
        return _load_inception(name, weights, size or 299, where)
    if name == "dinov2":
        return _load_dinov2(weights or DINOV2, size or 224, where)
    if is_clip_like(name):
        return load_clip(weights or CLIP_LIKE.get(name, name), size, where)
    return _load_timm(name, weights, size, where)


def check_network_name(name: str, others: Sequence[str] = ()) -> None:
    if name not in (*NETWORKS, *others) and "/" not in name:
        raise unknown("network", name, [*NETWORKS, *others, "timm/MODEL", "OWNER/CLIP-LIKE-MODEL"])


def is_clip_like(name: str) -> bool:
    return name in CLIP_LIKE or ("/" in name and not name.startswith("timm/"))


def classifies(name: str) -> bool:
    return name != "dinov2" and not is_clip_like(name)


def score_name(metric: str, network: FeatureExtractor | str) -> str:
    """Plain "fid" and "is" on the standard Inception; else it says what was used: "fd_dinov2", "is_resnet50"."""
    name = network if isinstance(network, str) else network.name
    metric = "fid" if metric == "fd" else metric
    if name == "inception":
        return metric
    if name in INCEPTIONS:
        return f"{metric}_{name.removeprefix('inception-')}"
    return f"{metric.replace('fid', 'fd')}_{network_suffix(name)}"


def network_family(name: str) -> str:
    """The variants of Inception count as one network."""
    return "inception" if name in INCEPTIONS else name


def network_suffix(name: str) -> str:
    return name.removeprefix("timm/").split(".")[0].replace("-", "_")


def _load_inception(name: str, weights: Weights, size: int, device: torch.device) -> FeatureExtractor:
    variant = INCEPTIONS[name]
    if variant.address is None and weights is None:
        raise InputError(f"{name} has no published weights: give the state dict of your fine-tuned Inception-v3.")
    path = weights_file(variant.address or "", weights, variant.on_hub)
    state = read_state(path)
    if "Mixed_7c.branch1x1.conv.weight" not in state or "fc.weight" not in state:
        raise InputError(f"{path} does not hold Inception-v3 weights with their classifier, in torchvision's names.")
    classes = len(state["fc.weight"])
    if variant.address is not None and classes != (1008 if variant.tensorflow else 1000):
        fitting = {1008: "inception", 1000: TORCHVISION}.get(classes, FINETUNED)
        raise InputError(f"{path} has {classes} classes, so it is not for {name}. Use the network {fitting}.")
    try:
        forward = inception.build_inception(state, variant.tensorflow, device)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} does not hold Inception-v3 weights: {cause}") from error
    protocol = {**describe_file(path), "resize": variant.resize, "size": size}
    network = FeatureExtractor(name, protocol, partial(variant.prepare, size=size), forward, device, has_logits=True)
    if name != TORCHVISION:
        return network
    stated = {**protocol, "resize": "bilinear, -1 to 1"}
    return in_two_passes(network, replace(network, protocol=stated, prepare=partial(inception.is_input, size=size)))


def _squashed(image: Image.Image, size: int, mean: Any, std: Any) -> Tensor:
    return normalised(image.resize((size, size), Image.Resampling.BICUBIC), mean, std)


def _load_dinov2(source: str | Path, size: int, device: torch.device) -> FeatureExtractor:
    from transformers import Dinov2Model

    model = judge_source(source).model(Dinov2Model)
    protocol = {**describe_model(source, model), "resize": "bicubic", "size": size}
    model.to(device)
    prepare = partial(_squashed, size=size, mean=IMAGENET[0], std=IMAGENET[1])
    return FeatureExtractor("dinov2", protocol, prepare, lambda pixels: (model(pixels).pooler_output, None), device)


def _load_timm(name: str, weights: Weights, size: int | None, device: torch.device) -> FeatureExtractor:
    source = RESNET50 if name == "resnet50" else name
    model, identity = _timm_model(source, weights)
    settings = model.pretrained_cfg
    side = size or settings["input_size"][-1]
    model.eval().requires_grad_(False).to(device, memory_format=memory_format(device))
    has_logits = model.num_classes > 0

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        maps = model.forward_features(laid_out(pixels))
        return model.forward_head(maps, pre_logits=True), model.forward_head(maps) if has_logits else None

    if side != settings["input_size"][-1] and settings.get("fixed_input_size"):
        raise InputError(f"{name} takes only images of {settings['input_size'][-1]} px; leave out --size.")
    prepare = partial(_squashed, size=side, mean=settings["mean"], std=settings["std"])
    protocol = {**identity, "resize": "bicubic", "size": side}
    return FeatureExtractor(name, protocol, prepare, forward, device, has_logits=has_logits)


def _timm_model(source: str, weights: Weights) -> tuple[Any, dict[str, str]]:
    """The model, with as many classes as its weights have, and the protocol entries that identify it."""
    import timm

    architecture = source.removeprefix("timm/")
    try:
        model = timm.create_model(architecture)
    except RuntimeError as error:
        raise unknown("timm model", architecture, timm.list_models(include_tags=True)) from error
    if weights is None:
        source = model.pretrained_cfg.get("hf_hub_id") or source
        path = judge_source(source).weights_file()
    else:
        path = given_weights(weights)
    state = read_state(path)
    head = state.get(f"{model.pretrained_cfg['classifier']}.weight")
    if head is not None and len(head) != model.num_classes:
        model.reset_classifier(len(head))
    load_state(model, state, path, architecture)
    identity = describe_file(path)
    return model, {**identity, "network": source if weights is None else f"{architecture}: {identity['network']}"}
