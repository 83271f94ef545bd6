"""What every image backbone offers, its settings, and the table that backbones register in."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from einops import rearrange
from pydantic import Field
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image.features import ImageFeatures, standardise
from mirrorlab.shared_encoders.pooling import adaptive_average
from mirrorlab.shared_encoders.pretrained import Pretrained, Tuned
from mirrorlab.training.devices import has_bf16, in_precision, laid_out
from mirrorlab.training.registry import Registry
from mirrorlab.training.settings import Few, Limit, Settings

CPU_PIXELS = 16 * 224**2
MOST_IMAGES = 64

Side = Annotated[int, Field(gt=0, le=4096)]
Level = Annotated[int, Field(ge=-256, le=256)]
Names = Iterable[Sequence[str]]
"""For each image of a batch, what it is known by: its id in the data, its file."""


class BackboneOptions(Settings):
    name: str = "small"
    """The backbone: `small`, which is learned; a timm model; or KIND:SOURCE, as in
    `transformers:facebook/dinov2-small`."""
    tune: bool = False
    """Train the backbone with the captioner. Its features are then not cached."""
    precision: Literal["fp32", "bf16", "auto"] = "fp32"
    """The backbone's precision. `auto` is bf16 where the hardware has it."""

    @property
    def kind(self) -> str:
        first = self.name.partition(":")[0]
        return first if first in BACKBONES else "timm"

    @property
    def backbone(self) -> type["Backbone"]:
        """The class that `name` chooses."""
        return BACKBONES[self.kind]

    @property
    def source(self) -> str:
        """A hub name or a path."""
        return self.name.partition(":")[2]

    @property
    def fixed(self) -> bool:
        """Its features are known before any training."""
        return not self.tune and not self.backbone.weights_from_run


class Resized(BackboneOptions):
    size: Side | None = None
    """The side to which images are resized for the backbone."""


class OnGrid(Resized):
    grid: Few | None = None
    """A finer grid of regions is averaged down to this side."""


class WithLevels(OnGrid):
    regions: tuple[Level, ...] = Field((-1,), min_length=1)
    """The backbone's feature maps that are joined to describe a region."""


class Counted(BackboneOptions):
    count: Annotated[int, Field(gt=0), Limit(10_000)] = 36
    """The most regions of an image, from a detector or a file."""


class Backbone(nn.Module):
    """Takes images [B, 3, H, W] in [-1, 1], and owns its resize and normalisation."""

    Options: ClassVar[type[BackboneOptions]] = BackboneOptions  # the keys of `trunk` that it has
    needs_source: ClassVar[bool] = False  # it is named as KIND:SOURCE
    tunable: ClassVar[bool] = False  # `tune` can train it with the captioner
    weights_from_run: ClassVar[bool] = False  # a run learns or imports them, so its settings do not fix its features
    gives_grid: ClassVar[bool] = True  # of features, such as DAMSM and a discriminator read
    gives_boxes: ClassVar[bool] = False  # one for each region
    detects_objects: ClassVar[bool] = False  # each region also has a kind and a confidence
    no_gradient: ClassVar[str | None] = None  # why a captioner on its features cannot pass a gradient to the image

    kinds: Sequence[str] = ()  # of object, that a detector tells apart
    anchor: Tensor

    def __init__(self, settings: Any, image_size: int) -> None:
        super().__init__()
        self.name = settings.name
        self.size = settings.size or image_size
        self.region_levels = settings.regions
        self.grid = settings.grid
        self.count = settings.count
        self.places = settings.places
        self.cells = settings.cells
        self.precision = settings.precision
        self.register_buffer("anchor", torch.zeros(()), persistent=False)  # tells the device

    @classmethod
    def check(cls, settings: Any) -> None:
        """Refuses the settings that it cannot be built from, without loading anything."""
        if cls.needs_source and not settings.source:
            raise InputError(f"trunk.name must also say which, as in {settings.kind}:NAME_OR_PATH.")
        if settings.tune and not cls.tunable:
            raise InputError(
                f"The backbone {settings.name!r} cannot be tuned: only a grid from timm or transformers can."
            )

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """Each [B, C, H, W], fine to coarse."""
        raise NotImplementedError

    def features(self, images: Tensor) -> ImageFeatures:
        """Of images that have the backbone's size."""
        maps = self.feature_maps(images)
        chosen = [maps[level] for level in self.region_levels]
        grid = max(level.shape[-1] for level in chosen)
        chosen = [level if level.shape[-1] == grid else F.interpolate(level, grid, mode="bilinear") for level in chosen]
        summarised = sorted({level % len(maps) for level in (*self.region_levels, -1)})
        pooled = torch.cat([standardise(maps[level].mean(dim=(2, 3))) for level in summarised], dim=-1)
        return ImageFeatures(maps, torch.cat([self.as_regions(level) for level in chosen], dim=-1), pooled)

    def as_regions(self, level: Tensor) -> Tensor:
        """[B, C, H, W] to [B, R, C]."""
        if self.grid and self.grid < level.shape[-1]:
            level = adaptive_average(level, self.grid)
        return standardise(rearrange(level, "b c h w -> b (h w) c"))

    def forward(self, images: Tensor) -> ImageFeatures:
        sized = images
        if images.shape[-1] != self.size:
            planes = images.contiguous()  # three channels are too few for the channels-last kernel
            sized = F.interpolate(planes, self.size, mode="bilinear", antialias=images.shape[-1] > self.size)
        # Never fp16 of its own accord: only a stage that trains in fp16 scales its gradients.
        lower = self.precision == "bf16" or (self.precision == "auto" and has_bf16(images.device))
        with in_precision(images.device, "bf16" if lower else "fp32"):
            features = self.features(laid_out(sized))
        if self.precision != "fp32" and not (features.maps and torch.is_autocast_enabled(images.device.type)):
            features = features.each(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)
        return replace(features, images=images)

    def coarse_maps(self, features: ImageFeatures) -> Sequence[Tensor]:
        """The maps by which two images are compared: the last two of each network."""
        return features.maps[-2:]

    def extract(self, images: Tensor, names: Names) -> ImageFeatures:
        """The features of real images. Only precomputed features need their `names`."""
        return self(images)

    def check_image(self, names: Sequence[str]) -> None:
        """Refuses a real image whose features it cannot give."""

    def read_features_from(self, path: Path) -> None:
        """Takes the precomputed features of other images."""
        raise InputError(f"This model computes its own features, with {self.name}. Drop --features.")

    def stamp(self) -> str:
        """Changes with whatever, beside its weights and settings, decides its features."""
        return ""

    @property
    def batch_size(self) -> int:
        """Images in one pass. On a CPU, more would only outgrow its caches."""
        return min(max(CPU_PIXELS // self.size**2, 1), MOST_IMAGES) if self.anchor.is_cpu else MOST_IMAGES

    @property
    def frozen(self) -> bool:
        return next(self.parameters(), None) is None

    @torch.no_grad()
    def probe(self) -> ImageFeatures:
        """Features of a blank image, from which the heads take their sizes."""
        return (self if self.frozen else copy.deepcopy(self).eval())(self.anchor.new_zeros(1, 3, self.size, self.size))


class HubBackbone(Backbone):
    """Around a pretrained network, which the run stores only if it is tuned."""

    scale: Tensor
    shift: Tensor

    def adopt(self, settings: BackboneOptions, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        means, deviations = torch.tensor([mean, std])[..., None, None]
        self.register_buffer("scale", 0.5 / deviations, persistent=False)
        self.register_buffer("shift", (0.5 - means) / deviations, persistent=False)
        self.network = Tuned(network) if settings.tune else Pretrained(settings.name, network)

    def normalised(self, images: Tensor) -> Tensor:
        """((images + 1) / 2 - mean) / std"""
        return torch.addcmul(self.shift, images, self.scale)


def check_regions(settings: WithLevels, levels: int) -> None:
    """For a backbone that gives this many feature maps."""
    if not all(-levels <= level < levels for level in settings.regions):
        raise InputError(f"The backbone gives {levels} maps, so trunk.regions must lie between 0 and {levels - 1}.")


BACKBONES: Registry[type[Backbone]] = Registry("trunk.name", Backbone)
"""By kind: what stands before the colon in `trunk.name`."""
register_backbone = BACKBONES.register


def build_backbone(settings: BackboneOptions, image_size: int) -> Backbone:
    return settings.backbone(settings, image_size)
