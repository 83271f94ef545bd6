"""Feature maps from a pretrained model of the timm library."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from mirrorlab.shared_encoders.folding import fold_normalisation
from mirrorlab.shared_encoders.frozen import speed_up_convolutions
from mirrorlab.shared_encoders.hub import building
from mirrorlab.shared_encoders.image.base import HubBackbone, WithLevels, check_regions, register_backbone
from mirrorlab.shared_encoders.image.features import ImageFeatures
from mirrorlab.shared_encoders.image.vit import VitBackbone, VitSettings, joined
from mirrorlab.training.settings import Depth


@register_backbone("timm")
class TimmBackbone(HubBackbone):
    """Any timm model that gives feature maps."""

    tunable = True

    class Options(WithLevels):
        levels: tuple[Depth, ...] = Field((1, 2, 3), min_length=1)
        """The levels of the backbone whose feature maps are taken."""
        vit: VitSettings = VitSettings()

    def __init__(self, settings: Options, image_size: int) -> None:
        import timm

        super().__init__(settings, image_size)
        way_out = "Check trunk.name, trunk.levels, trunk.size and the connection, or set trunk.name=small."
        with building(settings.name, way_out):
            network = timm.create_model(settings.name, pretrained=True, features_only=True, out_indices=settings.levels)
            self.adopt(settings, network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
            fold_normalisation(network, torch.randn(1, 3, self.size, self.size))
        if not settings.tune:
            speed_up_convolutions(network)
        self.channels_last = getattr(network, "output_fmt", None) == "NHWC"  # Swin and its kin
        self.vit = VitBackbone(settings, settings.vit) if settings.vit.name else None

    @classmethod
    def check(cls, settings: Options) -> None:
        check_regions(settings, len(settings.levels))
        super().check(settings)

    def forward(self, images: Tensor) -> ImageFeatures:
        features = super().forward(images)
        return features if self.vit is None else joined(features, self.vit(images))

    def coarse_maps(self, features: ImageFeatures) -> Sequence[Tensor]:
        if self.vit is None:
            return super().coarse_maps(features)
        own = len(features.maps) - len(self.vit.levels)
        return [*features.maps[:own][-2:], *features.maps[own:][-2:]]

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        maps = self.network(self.normalised(images))
        return [level.permute(0, 3, 1, 2) for level in maps] if self.channels_last else maps
