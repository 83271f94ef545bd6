"""Image backbones. One pass serves DAMSM, the captioner and the feature discriminator."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from einops import rearrange
from pydantic import Field
from torch import Tensor, nn

from mirrorlab.shared_encoders.folding import fold_normalisation
from mirrorlab.shared_encoders.pooling import adaptive_average
from mirrorlab.shared_encoders.pretrained import Pretrained, Tuned, fetching
from mirrorlab.training.devices import in_precision, laid_out
from mirrorlab.training.settings import Depth, Few, Limit, Settings, Width

SMALL = "small"
SMALL_LEVELS = 3
IMPORTED = "imported-inception"  # the one inside an official DAMSM checkpoint
FILES = "files"
PIXELS = "pixels"
DETECTORS = ("detr", "yolo", "shapes")
CPU_PIXELS = 16 * 224**2
MOST_IMAGES = 64
_ELSEWHERE = {
    IMPORTED: ("inception", "ImportedBackbone"),
    "transformers": ("transformers", "TransformersBackbone"),
    "detr": ("detectors", "Detr"),
    "yolo": ("detectors", "Yolo"),
    "shapes": ("detectors", "Shapes"),
    FILES: ("bottom_up", "BottomUp"),
}
BACKBONE_READS = {
    SMALL: {"size", "width", "regions", "grid"},
    "timm": {"size", "levels", "regions", "grid"},
    "transformers": {"size", "grid"},
    IMPORTED: set(),
    PIXELS: {"size"},
    "detr": {"size", "count"},
    "yolo": {"size", "count", "places"},
    "shapes": {"size", "count", "places"},
    FILES: {"count"},
}
"""For each kind, which of the options that not all backbones have. Most kinds' classes are imported only when used."""

Side = Annotated[int, Field(gt=0, le=4096)]
Level = Annotated[int, Field(ge=-256, le=256)]
Names = Iterable[Sequence[str]]
"""For each image of a batch, what it is known by: its id in the data, its file."""


class BackboneSettings(Settings):
    name: str = SMALL  # a timm model, or KIND:SOURCE, as in "transformers:facebook/dinov2-small"
    size: Side | None = None  # images are resized to this; by default they go in as they are
    levels: tuple[Depth, ...] = Field((1, 2, 3), min_length=1)  # of a timm model: the feature maps to take
    regions: tuple[Level, ...] = Field((-1,), min_length=1)  # which of those maps, joined, describe a region
    width: Width = 32  # of the small backbone's first layer
    grid: Few | None = None  # a finer grid of regions is averaged down to this side
    count: Annotated[int, Field(gt=0), Limit(10_000)] = (
        36  # the most regions that a detector or a file gives for an image
    )
    places: bool = True  # the features of a region from "yolo" or "shapes" end in its box
    tune: bool = False  # train it with the captioner
    precision: Literal["fp32", "bf16", "auto"] = "fp32"

    @property
    def kind(self) -> str:
        first = self.name.partition(":")[0]
        return first if first in (SMALL, PIXELS, *_ELSEWHERE) else "timm"

    @property
    def source(self) -> str:
        """A hub name or a path."""
        return self.name.partition(":")[2]

    @property
    def fixed(self) -> bool:
        """Its features are known before any training."""
        return not self.tune and self.kind not in (SMALL, IMPORTED)


@dataclass(frozen=True)
class ImageFeatures:
    maps: Sequence[Tensor]  # each [B, C, H, W], fine to coarse; empty when the features come from the cache
    regions: Tensor  # [B, R, C]; without `boxes`, a square grid, row by row
    pooled: Tensor  # [B, C]
    mask: Tensor | None = None  # [B, R]; False at padding, which never comes first
    boxes: Tensor | None = None  # [B, R, 4]; left, top, right and bottom, as shares of the image's sides
    kinds: Tensor | None = None  # [B, R]; positions in a detector's `kinds`
    scores: Tensor | None = None  # [B, R]; its confidence, highest first
    images: Tensor | None = None  # [B, 3, H, W], as the backbone got them; never cached
    style: Tensor | None = None  # [B]; in which of its styles a captioner is asked to write

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def each(self, change: Callable[[Tensor], Tensor]) -> "ImageFeatures":
        changed = {name: change(tensor) for name, tensor in self.tensors().items()}
        return ImageFeatures([change(level) for level in self.maps], **changed)

    def detach(self) -> "ImageFeatures":
        return self.each(Tensor.detach)

    def __getitem__(self, rows: Any) -> "ImageFeatures":
        return self.each(lambda tensor: tensor[rows])

    def rounded(self) -> "ImageFeatures":
        """As the half-precision cache returns them."""
        plain = replace(self, maps=[], images=None).each(lambda t: t.half().float() if t.is_floating_point() else t)
        return replace(plain, images=self.images)


class Backbone(nn.Module):
    """Takes images [B, 3, H, W] in [-1, 1], and owns its resize and normalisation."""

    kinds: Sequence[str] = ()  # of object, that a detector tells apart
    anchor: Tensor

    def __init__(self, settings: BackboneSettings, image_size: int) -> None:
        super().__init__()
        self.size = settings.size or image_size
        self.region_levels = settings.regions
        self.grid = settings.grid
        self.places = settings.places
        self.precision = settings.precision
        self.register_buffer("anchor", torch.zeros(()), persistent=False)  # tells the device

    def feature_maps(self, images: Tensor) -> list[Tensor]:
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
            sized = F.interpolate(images, self.size, mode="bilinear", antialias=images.shape[-1] > self.size)
        with in_precision(images.device, self.precision):
            found = self.features(laid_out(sized))
        if self.precision != "fp32" and not (found.maps and torch.is_autocast_enabled(images.device.type)):
            found = found.each(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)
        return replace(found, images=images)

    def look(self, images: Tensor, names: Names) -> ImageFeatures:
        """Of real images. Only precomputed features need their `names`."""
        return self(images)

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


def standardise(features: Tensor) -> Tensor:
    return F.layer_norm(features, features.shape[-1:])


class SmallBackbone(Backbone):
    """Three halvings, learned together with the text encoder.

    Beside its colour, it is told each pixel's place and brightness; from that it learns shapes apart from colours.
    """

    def __init__(self, settings: BackboneSettings, image_size: int) -> None:
        super().__init__(settings, image_size)
        width = settings.width

        def layer(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

        last = nn.Sequential(layer(2 * width, 3 * width, 2), layer(3 * width, 3 * width, 1))
        self.levels = nn.ModuleList([layer(6, width, 2), layer(width, 2 * width, 2), last])

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        line = torch.linspace(-1, 1, self.size, device=images.device)
        places = torch.stack(torch.meshgrid(line, line, indexing="ij")).expand(len(images), -1, -1, -1)
        brightness = images.amax(dim=1, keepdim=True)
        maps = [laid_out(torch.cat([images, brightness, places], dim=1))]
        for level in self.levels:
            maps.append(level(maps[-1]))
        return maps[1:]


class PixelBackbone(Backbone):
    """For a captioner that brings its own eyes: its features are a few mean colours."""

    def features(self, images: Tensor) -> ImageFeatures:
        colours = adaptive_average(images, 2)
        return ImageFeatures([images], colours.flatten(2).mT, colours.flatten(1))


class HubBackbone(Backbone):
    """Around a pretrained network, which the run stores only if it is tuned."""

    mean: Tensor
    std: Tensor

    def adopt(
        self, settings: BackboneSettings, network: nn.Module, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.network = Tuned(network) if settings.tune else Pretrained(settings.name, network)

    def normalised(self, images: Tensor) -> Tensor:
        return ((images + 1) / 2 - self.mean) / self.std


class PretrainedBackbone(HubBackbone):
    """Any timm model that gives feature maps."""

    def __init__(self, settings: BackboneSettings, image_size: int) -> None:
        import timm

        super().__init__(settings, image_size)
        way_out = "Check trunk.name, trunk.levels, trunk.size and the connection, or set trunk.name=small."
        with fetching(settings.name, way_out):
            network = timm.create_model(settings.name, pretrained=True, features_only=True, out_indices=settings.levels)
            self.adopt(settings, network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
            fold_normalisation(network, torch.randn(1, 3, self.size, self.size))
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"  # Swin and its kin

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        maps = self.network(self.normalised(images))
        return [level.permute(0, 3, 1, 2) for level in maps] if self.channels_last else maps


def build_backbone(settings: BackboneSettings, image_size: int) -> Backbone:
    if settings.kind in _ELSEWHERE:
        module, name = _ELSEWHERE[settings.kind]
        return getattr(import_module(f"mirrorlab.shared_encoders.image.{module}"), name)(settings, image_size)
    return {SMALL: SmallBackbone, PIXELS: PixelBackbone, "timm": PretrainedBackbone}[settings.kind](
        settings, image_size
    )
