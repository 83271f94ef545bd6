"""The networks through which images are scored. Each owns its resize and its normalisation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.networks import inception
from mirrorlab.eval.images.networks.weights import (
    describe_file,
    describe_model,
    existing_file,
    from_hub,
    load_pretrained,
    load_state,
    load_tokenizer,
    read_state,
    weights_file,
)
from mirrorlab.eval.images.pixels import centre_square, normalised
from mirrorlab.training.devices import choose_device, laid_out, memory_format

TENSORFLOW_INCEPTION = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth"
)
TORCHVISION_INCEPTION = "https://download.pytorch.org/models/inception_v3_google-0cc3c7bd.pth"
DINOV2 = "facebook/dinov2-small"
CLIP = "openai/clip-vit-base-patch32"
FINETUNED = "inception-finetuned"
RESNET50 = "timm/resnet50.a1_in1k"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_PIXELS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
Weights = str | Path | None


@dataclass(frozen=True)
class _Inception:
    address: str | None
    tensorflow: bool
    prepare: Callable[[Image.Image, int], Tensor]
    resize: str


INCEPTIONS = {
    "inception": _Inception(TENSORFLOW_INCEPTION, True, inception.tensorflow_input, "TensorFlow bilinear"),
    "inception-clean": _Inception(TENSORFLOW_INCEPTION, True, inception.clean_input, "antialiased bicubic, unrounded"),
    "inception-torchvision": _Inception(
        TORCHVISION_INCEPTION, False, inception.dmgan_input, "bilinear, DM-GAN's range"
    ),
    FINETUNED: _Inception(None, False, inception.finetuned_input, "bilinear"),
}
NETWORKS = (*INCEPTIONS, "dinov2", "resnet50", "clip")
WITHOUT_LOGITS = ("dinov2", "clip")


def load_network(
    name: str, *, weights: Weights = None, size: int | None = None, device: Any = None
) -> FeatureExtractor:
    """One of NETWORKS, or "timm/MODEL". Raises WeightsUnavailable when its weights cannot be had.

    `weights` is a state dict for Inception and timm models; a hub name or a saved folder for DINOv2 and CLIP.
    """
    check_network_name(name)
    smallest = inception.SMALLEST if name in INCEPTIONS else 32
    if size is not None:
        limits.check_range(f"The input size of {name}", size, smallest, limits.INPUT_SIZE)
    where = resolve_device(device)
    if name in INCEPTIONS:
        return _load_inception(name, weights, size or 299, where)
    if name == "dinov2":
        return _load_dinov2(weights or DINOV2, size or 224, where)
    if name == "clip":
        return _load_clip(weights or CLIP, size, where)
    return _load_timm(name, weights, size, where)


def check_network_name(name: str) -> None:
    if name not in NETWORKS and not name.startswith("timm/"):
        raise unknown("network", name, [*NETWORKS, "timm/MODEL"])


def resolve_device(device: str | torch.device | None) -> torch.device:
    return device if isinstance(device, torch.device) else choose_device(device)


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
    path = weights_file(variant.address or "", weights)
    state = read_state(path)
    if "Mixed_7c.branch1x1.conv.weight" not in state or "fc.weight" not in state:
        raise InputError(f"{path} does not hold Inception-v3 weights with their classifier, in torchvision's names.")
    classes = len(state["fc.weight"])
    if variant.address is not None and classes != (1008 if variant.tensorflow else 1000):
        fitting = {1008: "inception", 1000: "inception-torchvision"}.get(classes, FINETUNED)
        raise InputError(f"{path} has {classes} classes, so it is not for {name}. Use the network {fitting}.")
    try:
        forward = inception.build_inception(state, variant.tensorflow, device)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{path} does not hold Inception-v3 weights: {cause}") from error
    protocol = {**describe_file(path), "resize": variant.resize, "size": size}
    return FeatureExtractor(name, protocol, lambda p: variant.prepare(p, size), forward, device, has_logits=True)


def _squashed(image: Image.Image, size: int, mean: Any, std: Any) -> Tensor:
    return normalised(image.resize((size, size), Image.Resampling.BICUBIC), mean, std)


def _load_dinov2(source: str | Path, size: int, device: torch.device) -> FeatureExtractor:
    from transformers import Dinov2Model

    model = load_pretrained(Dinov2Model, source)
    protocol = {**describe_model(source, model), "resize": "bicubic", "size": size}
    model.to(device)
    prepare = partial(_squashed, size=size, mean=IMAGENET[0], std=IMAGENET[1])
    return FeatureExtractor("dinov2", protocol, prepare, lambda pixels: (model(pixels).pooler_output, None), device)


def _load_clip(source: str | Path, size: int | None, device: torch.device) -> FeatureExtractor:
    from transformers import CLIPModel

    model = load_pretrained(CLIPModel, source)
    tokenizer = load_tokenizer(source, model.config.text_config.vocab_size)
    native = model.config.vision_config.image_size
    longest = model.config.text_config.max_position_embeddings
    side = size or native
    protocol = {**describe_model(source, model), "resize": "bicubic, centre crop", "size": side}
    model.to(device)

    def prepare(image: Image.Image) -> Tensor:
        return normalised(centre_square(image, side, Image.Resampling.BICUBIC), *CLIP_PIXELS)

    def forward(pixels: Tensor) -> tuple[Tensor, None]:
        pooled = model.vision_model(pixel_values=pixels, interpolate_pos_encoding=side != native).pooler_output
        return model.visual_projection(pooled), None

    def texts(captions: list[str]) -> Tensor:
        tokens = tokenizer(captions, padding=True, truncation=True, max_length=longest, return_tensors="pt").to(device)
        pooled = model.text_model(input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"]).pooler_output
        return model.text_projection(pooled)

    return FeatureExtractor("clip", protocol, prepare, forward, device, texts=texts)


def _load_timm(name: str, weights: Weights, size: int | None, device: torch.device) -> FeatureExtractor:
    source = RESNET50 if name == "resnet50" else name
    model, identity = _timm_model(source, weights)
    settings = model.pretrained_cfg
    side = size or settings["input_size"][-1]
    model.eval().requires_grad_(False).to(device, memory_format=memory_format(device))
    classifies = model.num_classes > 0

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        maps = model.forward_features(laid_out(pixels))
        return model.forward_head(maps, pre_logits=True), model.forward_head(maps) if classifies else None

    if side != settings["input_size"][-1] and settings.get("fixed_input_size"):
        raise InputError(f"{name} takes only images of {settings['input_size'][-1]} px; leave out --size.")
    prepare = partial(_squashed, size=side, mean=settings["mean"], std=settings["std"])
    protocol = {**identity, "resize": "bicubic", "size": side}
    return FeatureExtractor(name, protocol, prepare, forward, device, has_logits=classifies)


def _timm_model(source: str, weights: Weights) -> tuple[Any, dict[str, str]]:
    """The model, with as many classes as its weights have, and the protocol entries that identify it."""
    import timm
    from huggingface_hub import hf_hub_download

    architecture = source.removeprefix("timm/")
    try:
        model = timm.create_model(architecture)
    except RuntimeError as error:
        raise unknown("timm model", architecture, timm.list_models(include_tags=True)) from error
    if weights is None:
        source = model.pretrained_cfg.get("hf_hub_id") or source
        path = Path(from_hub(source, partial(hf_hub_download, filename="model.safetensors")))
    else:
        path = existing_file(weights)
    state = read_state(path)
    head = state.get(f"{model.pretrained_cfg['classifier']}.weight")
    if head is not None and len(head) != model.num_classes:
        model.reset_classifier(len(head))
    load_state(model, state, path, architecture)
    return model, {**describe_file(path), "network": source if weights is None else f"{architecture}: {path.name}"}
