"""Backbones whose regions are detected objects, each with its box, kind and confidence."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from mirrorlab.shared_encoders.image.base import Backbone, Counted, Resized
from mirrorlab.shared_encoders.image.features import ImageFeatures, standardise
from mirrorlab.shared_encoders.pooling import adaptive_average
from mirrorlab.training.settings import Few

WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0, 0.0, 0.0)
"""Box, score and kind of the one region that an image gets when nothing is found in it."""
NO_GRADIENT = "it reads a detector's choice of boxes, and no gradient leads through that choice to the image"


class Detecting(Resized, Counted):
    cells: Few | None = None
    """A detector also gives its feature map, averaged to this side."""


class WithPlaces(Detecting):
    places: bool = True
    """The features of a region end in its box."""


class Detector(Backbone):
    """A subclass names the objects that it tells apart in `kinds`."""

    gives_grid = False
    gives_boxes = True
    detects_objects = True
    no_gradient = NO_GRADIENT

    def with_cells(self, features: ImageFeatures, level: Tensor, side: int = 1) -> ImageFeatures:
        """Adds the map [B, C, H, W] that it searched, if `trunk.cells` asks for it, with side x side samples a cell."""
        if self.cells is None:
            return features
        pooled = adaptive_average(level.float(), self.cells * side)
        cells = rearrange(pooled, "b c (h y) (w x) -> b (h w) (c y x)", y=side, x=side)
        return replace(features, cells=standardise(cells))


def pool_boxes(level: Tensor, detections: list[Tensor], count: int, side: int, places: bool) -> ImageFeatures:
    """RoI pooling: a region is `level` within a box, and that box. Each of `detections` is [n, 6]: box, score, kind."""
    from torchvision.ops import roi_align

    detections = [rows[:count].float() if len(rows) else level.new_tensor([WHOLE_IMAGE]).float() for rows in detections]
    table = torch.stack([F.pad(rows, (0, 0, 0, count - len(rows))) for rows in detections])  # [B, count, 6]
    mask = torch.arange(count) < torch.tensor([len(rows) for rows in detections])[:, None]
    boxes = table[..., :4].clamp(0, 1)
    mask = mask.to(level.device)
    inside = roi_align(level.float(), list(boxes), side, spatial_scale=level.shape[-1], aligned=True)
    contents = standardise(inside.reshape(len(detections), count, -1))
    regions = torch.cat([contents, (4 * boxes - 2) * places], dim=-1) * mask[..., None]
    pooled = regions.sum(dim=1) / mask.sum(dim=1, keepdim=True)
    return ImageFeatures([], regions, pooled, mask, boxes, table[..., 5].long(), table[..., 4])
