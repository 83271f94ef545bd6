"""The Inception-v3 inside an official DAMSM image encoder.

DAMSM's training moved its normalisation statistics, so it is no longer ImageNet's network, and the run stores it.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.image.base import Backbone, BackboneOptions, register_backbone
from mirrorlab.shared_encoders.image.features import ImageFeatures

IMPORTED = "imported-inception"
SIZE = 299


class FrozenConvolution(nn.Module):
    """A convolution with its batch normalisation folded in, and a ReLU. Buffers, not parameters: nothing trains it."""

    weight: Tensor
    bias: Tensor

    def __init__(self, like: nn.Conv2d) -> None:
        super().__init__()
        self.stride = like.stride
        self.padding = like.padding
        self.register_buffer("weight", nn.init.kaiming_uniform_(like.weight.detach()))
        self.register_buffer("bias", torch.zeros(like.out_channels))

    def forward(self, features: Tensor) -> Tensor:
        return F.conv2d(features, self.weight, self.bias, self.stride, self.padding).relu_()


@register_backbone(IMPORTED)
class ImportedBackbone(Backbone):
    """As in the official code, images go in at [-1, 1] and features come out unstandardised.

    Its maps are Mixed_6e [B, 768, 17, 17], which gives the regions, and Mixed_7c [B, 2048, 8, 8], which is pooled.
    """

    weights_from_run = True

    align_corners: Tensor  # of the resize; the official repositories differ

    def __init__(self, settings: BackboneOptions, image_size: int) -> None:
        from torchvision.models.inception import BasicConv2d, Inception3

        super().__init__(settings, image_size)
        self.size = SIZE
        self.register_buffer("align_corners", torch.tensor(False))
        self._aligned = False  # the same, to be read without waiting for the device
        self.register_load_state_dict_post_hook(ImportedBackbone._loaded)
        network = Inception3(num_classes=1, aux_logits=False, init_weights=False)
        for name, layer in list(network.named_modules()):
            if isinstance(layer, BasicConv2d):
                network.set_submodule(name, FrozenConvolution(layer.conv))
        layers = dict(network.named_children())
        self.layers = nn.ModuleDict({name: layers[name] for name in layers if name not in ("avgpool", "dropout", "fc")})

    def _loaded(self, incompatible_keys: object) -> None:
        self._aligned = bool(self.align_corners)

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        maps = []
        features = images
        for name, layer in self.layers.items():
            features = layer(features)
            if name in ("Mixed_6e", "Mixed_7c"):
                maps.append(features)
        return maps

    def features(self, images: Tensor) -> ImageFeatures:
        maps = self.feature_maps(images)
        return ImageFeatures(maps, rearrange(maps[0], "b c h w -> b (h w) c"), maps[1].mean(dim=(2, 3)))

    def forward(self, images: Tensor) -> ImageFeatures:
        resized = F.interpolate(images, self.size, mode="bilinear", align_corners=self._aligned)
        return replace(super().forward(resized), images=images)
