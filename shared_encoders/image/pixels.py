"""A backbone without a network, which passes the images on."""

from torch import Tensor

from mirrorlab.shared_encoders.image.base import Backbone, Resized, register_backbone
from mirrorlab.shared_encoders.image.features import ImageFeatures
from mirrorlab.shared_encoders.pooling import adaptive_average


@register_backbone("pixels")
class PixelBackbone(Backbone):
    """For a captioner that has its own image encoder: its features are a few mean colours."""

    gives_grid = False
    Options = Resized

    def features(self, images: Tensor) -> ImageFeatures:
        colours = adaptive_average(images, 2)
        return ImageFeatures([images], colours.flatten(2).mT, colours.flatten(1))
