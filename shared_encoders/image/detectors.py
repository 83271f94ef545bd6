"""Backbones whose regions are detected objects, each with its box, kind and confidence."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_convert, roi_align

from mirrorlab.corpus.batches import to_pixels
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.scenes.oracle import UNCLEAR, see
from mirrorlab.corpus.scenes.shapes import SHAPES
from mirrorlab.shared_encoders.image.backbones import (
    Backbone,
    BackboneSettings,
    HubBackbone,
    ImageFeatures,
    standardise,
)
from mirrorlab.shared_encoders.image.transformers import IMAGENET, WAY_OUT
from mirrorlab.shared_encoders.image.yolo import load_yolo
from mirrorlab.shared_encoders.pretrained import Pretrained, from_transformers

WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0, 0.0, 0.0)
"""Box, score and kind of the one region that an image gets when nothing is found in it."""


class Detr(HubBackbone):
    """DETR (Carion et al. 2020). A region is the decoder's state for one of the most confident queries."""

    def __init__(self, settings: BackboneSettings, image_size: int) -> None:
        from transformers import DetrConfig, DetrForObjectDetection

        super().__init__(settings, image_size)
        config = from_transformers(DetrConfig, settings.source, WAY_OUT)
        config.use_pretrained_backbone = False  # transformers 4 would fetch one from timm, only to overwrite it
        network, report = from_transformers(
            DetrForObjectDetection, settings.source, WAY_OUT, config=config, output_loading_info=True
        )
        if missing := sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")):
            raise InputError(f"{settings.source} is not a DETR detector: it lacks {missing[0]}.")
        self.kinds = [network.config.id2label[kind] for kind in range(network.config.num_labels)]
        self.count = min(settings.count, network.config.num_queries)
        self.adopt(settings, network.float(), *IMAGENET)

    def features(self, images: Tensor) -> ImageFeatures:
        found = self.network(pixel_values=self.normalised(images))
        scores, kinds = found.logits.float().softmax(dim=-1)[..., :-1].max(dim=-1)  # the last class is "nothing"
        scores, best = scores.topk(self.count, dim=1)
        return ImageFeatures(
            [],
            standardise(found.last_hidden_state.take_along_dim(best[..., None], dim=1)),
            standardise(found.encoder_last_hidden_state.mean(dim=1)),
            boxes=box_convert(found.pred_boxes.take_along_dim(best[..., None], dim=1), "cxcywh", "xyxy").clamp(0, 1),
            kinds=kinds.gather(1, best),
            scores=scores,
        )


def _pooled_in_boxes(level: Tensor, found: list[Tensor], count: int, side: int, places: bool) -> ImageFeatures:
    """`found` holds each image's boxes, scores and kinds, [n, 6]. A region is `level` within a box, and that box."""
    found = [rows[:count].float() if len(rows) else level.new_tensor([WHOLE_IMAGE]).float() for rows in found]
    table = torch.stack([F.pad(rows, (0, 0, 0, count - len(rows))) for rows in found])  # [B, count, 6]
    mask = torch.arange(count) < torch.tensor([len(rows) for rows in found])[:, None]
    boxes = table[..., :4].clamp(0, 1)
    mask = mask.to(level.device)
    inside = roi_align(level.float(), list(boxes), side, spatial_scale=level.shape[-1], aligned=True)
    regions = (
        torch.cat([standardise(inside.reshape(len(found), count, -1)), (4 * boxes - 2) * places], dim=-1)
        * mask[..., None]
    )
    pooled = regions.sum(dim=1) / mask.sum(dim=1, keepdim=True)
    return ImageFeatures([], regions, pooled, mask, boxes, table[..., 5].long(), table[..., 4])


class Yolo(Backbone):
    """An ultralytics detector. Regions are pooled from the finest map that its head reads."""

    CONFIDENCE = 0.05
    OVERLAP = 0.7
    STRIDE = 32

    def __init__(self, settings: BackboneSettings, image_size: int) -> None:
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
        self.count = settings.count
        self.kinds = [network.names[kind] for kind in range(len(network.names))]

    def features(self, images: Tensor) -> ImageFeatures:
        network = self.network.network
        levels = []

        def keep(head: object, inputs: Any) -> None:
            levels.append(inputs[0][0])

        with network.model[-1].register_forward_pre_hook(keep):
            raw = network((images + 1) / 2)[0].float()
        found = self.suppress(raw, self.CONFIDENCE, self.OVERLAP, end2end=getattr(network, "end2end", False))
        scale = raw.new_tensor([self.size] * 4 + [1, 1])
        return _pooled_in_boxes(levels[0], [rows / scale for rows in found], self.count, 1, self.places)


class Shapes(Backbone):
    """For the built-in scenes: fixed geometry finds each shape. Its colour is left for the captioner to learn."""

    kinds = SHAPES

    def __init__(self, settings: BackboneSettings, image_size: int) -> None:
        super().__init__(settings, image_size)
        self.count = settings.count

    def features(self, images: Tensor) -> ImageFeatures:
        found = [
            [(*thing.box, 1.0, SHAPES.index(thing.shape)) for thing in see(pixels) if thing.shape != UNCLEAR]
            for pixels in to_pixels(images)
        ]
        return _pooled_in_boxes(images, [images.new_tensor(rows) for rows in found], self.count, 4, self.places)
