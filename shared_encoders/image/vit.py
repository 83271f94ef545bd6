"""A vision transformer beside a convolutional backbone, as in StyleGAN-XL (Sauer et al. 2022).

The two kinds of network overlook different faults, so a generator that satisfies both draws better shapes.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from einops import rearrange
from pydantic import Field
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.hub import building
from mirrorlab.shared_encoders.image.base import HubBackbone, Side, WithLevels
from mirrorlab.shared_encoders.image.features import ImageFeatures, standardise
from mirrorlab.training.settings import Depth, NameOrNone, Settings

WAY_OUT = "Check trunk.vit and the connection, or do without it by --set trunk.vit.name=none."


class VitSettings(Settings):
    name: NameOrNone = None
    """A vision transformer from timm, whose features join those of the backbone; or "none"."""
    size: Side = 128
    """The side to which images are resized for the vision transformer."""
    levels: tuple[Depth, ...] = Field((2, 5, 8), min_length=1)
    """The transformer's blocks whose outputs are taken, counted from 0."""


class VitBackbone(HubBackbone):
    """Its maps are the patches' tokens. The last map gives the regions."""

    def __init__(self, settings: WithLevels, own: VitSettings) -> None:
        import timm

        settings = settings.model_copy(update={"name": own.name, "size": own.size, "regions": (-1,), "grid": None})
        super().__init__(settings, own.size)
        self.levels = sorted(set(own.levels))
        with building(settings.name, WAY_OUT):
            network = timm.create_model(settings.name, pretrained=True, num_classes=0)
            if not isinstance(network, timm.models.VisionTransformer):
                raise InputError(f"It is a {type(network).__name__}, not a vision transformer.")
            if self.levels[-1] >= len(network.blocks):
                raise InputError(f"It has {len(network.blocks)} blocks, and so no level {self.levels[-1]}.")
            if own.size % (patch := network.patch_embed.patch_size[0]):
                raise InputError(f"trunk.vit.size must be a multiple of {patch}, the side of its patches.")
            # The hash is taken first: resized position embeddings may round differently on another machine.
            self.adopt(settings, network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
            network.set_input_size(img_size=own.size)
            network.prune_intermediate_layers(self.levels, prune_head=False)
        network.requires_grad_(settings.tune)
        for block in network.blocks:
            block.attn.fused_attn = False  # on so few tokens, a CPU's fused kernel is the slower one

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        maps = self.network.network.forward_intermediates(
            self.normalised(images), indices=self.levels, norm=True, intermediates_only=True
        )
        return [standardise(level.movedim(1, -1)).movedim(-1, 1) for level in maps]


def joined(first: ImageFeatures, second: ImageFeatures) -> ImageFeatures:
    """The regions are those of the `first`, each with the `second`'s features of the same place."""
    side, other_side = (round(features.regions.shape[1] ** 0.5) for features in (first, second))
    regions = second.regions
    if other_side != side:
        level = F.interpolate(rearrange(regions, "b (h w) c -> b c h w", h=other_side), side, mode="bilinear")
        regions = rearrange(level, "b c h w -> b (h w) c")
    return replace(
        first,
        maps=[*first.maps, *second.maps],
        regions=torch.cat([first.regions, regions], dim=-1),
        pooled=torch.cat([first.pooled, second.pooled], dim=-1),
    )
