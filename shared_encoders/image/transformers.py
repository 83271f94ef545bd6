"""A grid of features from any vision model of the transformers library."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.hub import Source, building
from mirrorlab.shared_encoders.image.base import HubBackbone, OnGrid, register_backbone
from mirrorlab.shared_encoders.image.features import ImageFeatures, standardise

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WAY_OUT = "trunk.name names the backbone."


def pixel_statistics(processor: Any) -> tuple[Any, Any]:
    """The mean and deviation that a model's image processor normalises by."""
    if not getattr(processor, "do_normalize", True):
        return (0.0,) * 3, (1.0,) * 3
    return getattr(processor, "image_mean", None) or IMAGENET[0], getattr(processor, "image_std", None) or IMAGENET[1]


@register_backbone("transformers")
class TransformersBackbone(HubBackbone):
    """Its last layer. A class token, where there is one, joins the mean of the grid in `pooled`."""

    needs_source = True
    tunable = True

    class Options(OnGrid):
        pooler: bool = False
        """The model's own pooled output, such as SigLIP's image embedding, stands in place of a class token."""

    def __init__(self, settings: Options, image_size: int) -> None:
        from transformers import AutoModel

        super().__init__(settings, image_size)
        source = Source(settings.source, WAY_OUT)
        network = source.model(AutoModel, unused="pooler.")
        network = getattr(network, "vision_model", network)  # of CLIP and its kin
        if getattr(network, "pooler", None) is not None and hasattr(network.pooler, "dense"):
            network.pooler = None  # a classifier's checkpoint leaves it random, and nothing here reads it
        arguments = inspect.signature(network.forward).parameters
        if "pixel_values" not in arguments:
            raise InputError(f"{settings.source} is a {type(network).__name__}, which does not read images.")
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in arguments else {}
        self.pooler = settings.pooler
        self.patch = getattr(network.config, "patch_size", None)
        self.adopt(settings, network, *pixel_statistics(source.image_processor()))
        with building(settings.source, "Check trunk.name, trunk.size and trunk.pooler."):
            self.probe()

    def features(self, images: Tensor) -> ImageFeatures:
        output = self.network(pixel_values=self.normalised(images), **self.options)
        level = output.last_hidden_state
        leading = []
        if level.ndim == 3:  # [B, class and register tokens + patches, C]
            side = math.isqrt(level.shape[1])
            side = min(side, self.size // self.patch) if isinstance(self.patch, int) else side
            leading = [level[:, 0]] if level.shape[1] > side**2 else []
            level = level[:, -(side**2) :].mT.unflatten(2, (side, side))
        if self.pooler:
            if getattr(output, "pooler_output", None) is None:
                raise InputError("It has no pooled output of its own.")
            leading = [output.pooler_output.flatten(1)]
        pooled = torch.cat([standardise(summary) for summary in (*leading, level.mean(dim=(2, 3)))], dim=-1)
        return ImageFeatures([level], self.as_regions(level), pooled)
