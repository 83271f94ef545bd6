"""The Inception-v3 inside an official DAMSM image encoder.

DAMSM's training moved its normalisation statistics, so it is no longer ImageNet's network, and the run stores it.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torchvision.models.inception import BasicConv2d, Inception3

from mirrorlab.shared_encoders.image.backbones import ImageFeatures, Trunk, TrunkSettings

SIZE = 299


class FrozenConvolution(nn.Module):
    """A convolution with its batch normalisation folded in, and a ReLU. Buffers, not parameters: nothing trains it."""

    weight: Tensor
    bias: Tensor

    def __init__(self, like: nn.Conv2d) -> None:
        super().__init__()
        self.stride, self.padding = like.stride, like.padding
        self.register_buffer("weight", nn.init.kaiming_uniform_(like.weight.detach()))
        self.register_buffer("bias", torch.zeros(like.out_channels))

    def forward(self, features: Tensor) -> Tensor:
        return F.conv2d(features, self.weight, self.bias, self.stride, self.padding).relu_()


class ImportedTrunk(Trunk):
    """As in the official code, pictures go in at [-1, 1] and features come out unstandardised.

    Its maps are Mixed_6e [B, 768, 17, 17], which gives the regions, and Mixed_7c [B, 2048, 8, 8], which is pooled.
    """

    align_corners: Tensor  # of the resize; the official repositories differ

    def __init__(self, settings: TrunkSettings, picture_size: int) -> None:
        super().__init__(settings, picture_size)
        self.size = SIZE
        self.register_buffer("align_corners", torch.tensor(False))
        self._aligned = False  # the same, to be read without waiting for the device
        self.register_load_state_dict_post_hook(ImportedTrunk._loaded)
        network = Inception3(num_classes=1, aux_logits=False, init_weights=False)
        for name, layer in list(network.named_modules()):
            if isinstance(layer, BasicConv2d):
                network.set_submodule(name, FrozenConvolution(layer.conv))
        layers = dict(network.named_children())
        self.layers = nn.ModuleDict({name: layers[name] for name in layers if name not in ("avgpool", "dropout", "fc")})

    def _loaded(self, incompatible_keys: object) -> None:
        self._aligned = bool(self.align_corners)

    def feature_maps(self, pictures: Tensor) -> list[Tensor]:
        maps, features = [], pictures
        for name, layer in self.layers.items():
            features = layer(features)
            if name in ("Mixed_6e", "Mixed_7c"):
                maps.append(features)
        return maps

    def features(self, pictures: Tensor) -> ImageFeatures:
        maps = self.feature_maps(pictures)
        return ImageFeatures(maps, rearrange(maps[0], "b c h w -> b (h w) c"), maps[1].mean(dim=(2, 3)))

    def forward(self, pictures: Tensor) -> ImageFeatures:
        resized = F.interpolate(pictures, self.size, mode="bilinear", align_corners=self._aligned)
        return replace(super().forward(resized), pictures=pictures)
