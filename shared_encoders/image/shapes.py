"""A detector of the built-in scenes' shapes, which needs no weights."""

from torch import Tensor

from mirrorlab.corpus.batches import to_pixels
from mirrorlab.corpus.scenes.oracle import UNCLEAR, see
from mirrorlab.corpus.scenes.shapes import SHAPES
from mirrorlab.shared_encoders.image.base import register_backbone
from mirrorlab.shared_encoders.image.detector import Detector, WithPlaces, pool_boxes
from mirrorlab.shared_encoders.image.features import ImageFeatures


@register_backbone("shapes")
class Shapes(Detector):
    """For the built-in scenes: fixed geometry finds each shape. Its colour is left for the captioner to learn."""

    kinds = SHAPES
    Options = WithPlaces

    def features(self, images: Tensor) -> ImageFeatures:
        detections = [
            [(*thing.box, 1.0, SHAPES.index(thing.shape)) for thing in see(pixels) if thing.shape != UNCLEAR]
            for pixels in to_pixels(images)
        ]
        regions = pool_boxes(images, [images.new_tensor(rows) for rows in detections], self.count, 4, self.places)
        return self.with_cells(regions, images, 4)
