"""The image tower of CLIP or SigLIP, whose embedding lies in one space with that of `text/clip.py`."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from pydantic import Field
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.frozen import speed_up_linear_layers
from mirrorlab.shared_encoders.hub import Source
from mirrorlab.shared_encoders.image.base import HubBackbone, OnGrid, register_backbone
from mirrorlab.shared_encoders.image.features import ImageFeatures, standardise
from mirrorlab.shared_encoders.image.transformers import WAY_OUT, pixel_statistics
from mirrorlab.training.settings import Depth

CLIP = "clip"


def load_clip_like(source: Source) -> Any:
    from transformers import AutoModel

    model = source.model(AutoModel)
    if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
        kind = model.config.model_type
        raise source.refusal(f"is a {kind} model, which does not embed both images and captions as CLIP does.")
    return model


@register_backbone(CLIP)
class ClipBackbone(HubBackbone):
    """Its maps are the patches' tokens after `blocks`, and `pooled` is the image embedding, with a mean square of 1."""

    needs_source = True

    class Options(OnGrid):
        blocks: tuple[Depth, ...] = Field((1, 4, 8), min_length=1)
        """The blocks of a CLIP-like image tower whose outputs are its feature maps, counted from 0."""

    def __init__(self, settings: Options, image_size: int) -> None:
        super().__init__(settings, image_size)
        source = Source(settings.source, WAY_OUT)
        model = load_clip_like(source)
        tower = model.vision_model
        if not isinstance(getattr(tower.embeddings, "patch_embedding", None), nn.Conv2d):
            raise source.refusal("has an image tower that is built neither as CLIP's nor as SigLIP's.")
        self.blocks = sorted(set(settings.blocks))
        self.depth = len(tower.encoder.layers)
        self.channels = tower.config.hidden_size
        self.side, rest = divmod(self.size, tower.config.patch_size)  # of the grid of patches
        if self.blocks[-1] >= self.depth:
            raise InputError(f"{settings.source} has {self.depth} blocks, so trunk.blocks must be below that.")
        if rest:
            raise InputError(f"trunk.size must be a multiple of {tower.config.patch_size}, the side of the patches.")
        parts = {"tower": tower, "projection": getattr(model, "visual_projection", nn.Identity())}
        self.adopt(settings, nn.ModuleDict(parts), *pixel_statistics(source.image_processor()))
        speed_up_linear_layers(tower)
        tower.config._attn_implementation = "eager"  # on so few tokens, a CPU's fused kernel is the slower one

    @property
    def _tower(self) -> Any:
        return self.network.network["tower"]

    def _embedded(self, patches: Tensor) -> Tensor:
        """[B, C, side, side] as tokens [B, N, C] with their positions, after the class token if there is one."""
        embeddings = self._tower.embeddings
        positions = embeddings.position_embedding.weight
        native = math.isqrt(len(positions))
        grid = positions[-(native**2) :].unflatten(0, (native, native))
        # SigLIP reads a small image far better with positions that it knows, from edge to edge, than with blends.
        kept = torch.linspace(0, native - 1, self.side, device=grid.device).round().long()
        tokens = patches.flatten(2).mT + grid[kept][:, kept].flatten(0, 1)
        if hasattr(embeddings, "class_embedding"):
            first = (embeddings.class_embedding + positions[0]).expand(len(tokens), 1, -1)
            tokens = self._tower.pre_layrnorm(torch.cat([first, tokens], dim=1))
        return tokens

    def transformed(self, patches: Tensor, prompts: Mapping[int, Tensor]) -> list[Tensor]:
        """The tokens [B, N, C] after each block. A block that has a prompt [B, C] reads it as one more token."""
        tokens = self._embedded(patches)
        count = tokens.shape[1]
        outputs = []
        for number, block in enumerate(self._tower.encoder.layers):
            if number in prompts:
                tokens = torch.cat([tokens, prompts[number][:, None]], dim=1)
            tokens = tokens + block.self_attn(block.layer_norm1(tokens))[0]
            tokens = (tokens + block.mlp(block.layer_norm2(tokens)))[:, :count]
            outputs.append(tokens)
        return outputs

    def as_map(self, tokens: Tensor) -> Tensor:
        """[B, C, side, side] of the patches' tokens, each standardised."""
        return rearrange(standardise(tokens[:, -(self.side**2) :]), "b (h w) c -> b c h w", h=self.side)

    def _summary(self, tokens: Tensor) -> Tensor:
        """CLIP's class token, or SigLIP's attention pooling. That is slow unless tokens come first in memory."""
        if not hasattr(self._tower, "head"):
            return tokens[:, 0]
        return self._tower.head(tokens.transpose(0, 1).contiguous().transpose(0, 1))

    def features(self, images: Tensor) -> ImageFeatures:
        tower = self._tower
        outputs = self.transformed(tower.embeddings.patch_embedding(self.normalised(images)), {})
        last = tower.post_layernorm(outputs[-1])
        embedding = self.network.network["projection"](self._summary(last))
        maps = [self.as_map(outputs[number]) for number in self.blocks]
        return ImageFeatures(maps, self.as_regions(self.as_map(last)), F.rms_norm(embedding, embedding.shape[-1:]))
