"""A small convolutional backbone that needs no download."""

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.image.base import Backbone, WithLevels, check_regions, register_backbone
from mirrorlab.training.devices import laid_out
from mirrorlab.training.settings import Width

SMALL = "small"
SMALL_LEVELS = 3


@register_backbone(SMALL)
class SmallBackbone(Backbone):
    """Three halvings, learned together with the text encoder.

    Beside its colour, it is told each pixel's place and brightness; from that it learns shapes apart from colours.
    """

    tunable = True
    weights_from_run = True

    class Options(WithLevels):
        width: Width = 32
        """The channels of the backbone's first layer."""

    def __init__(self, settings: Options, image_size: int) -> None:
        super().__init__(settings, image_size)
        width = settings.width

        def layer(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

        last = nn.Sequential(layer(2 * width, 3 * width, 2), layer(3 * width, 3 * width, 1))
        self.levels = nn.ModuleList([layer(6, width, 2), layer(width, 2 * width, 2), last])

    @classmethod
    def check(cls, settings: Options) -> None:
        check_regions(settings, SMALL_LEVELS)
        super().check(settings)

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        line = torch.linspace(-1, 1, self.size, device=images.device)
        places = torch.stack(torch.meshgrid(line, line, indexing="ij")).expand(len(images), -1, -1, -1)
        brightness = images.amax(dim=1, keepdim=True)
        maps = [laid_out(torch.cat([images, brightness, places], dim=1))]
        for level in self.levels:
            maps.append(level(maps[-1]))
        return maps[1:]
