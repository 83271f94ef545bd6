"""SceneFID, the Fréchet distance between crops of objects: Sylvain et al. 2021."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from mirrorlab.eval.images.inputs.boxes import Box
from mirrorlab.eval.images.pixels import ImageInput, as_rgb

CROP_SIZE = 224


def object_crops(images: Iterable[ImageInput], boxes: Iterable[Sequence[Box]]) -> Iterator[Image.Image]:
    """Every box of every image at 224 px. The Fréchet distance between such crops is SceneFID."""
    for image, layout in zip(images, boxes, strict=True):
        whole = as_rgb(image)
        for box in layout:
            left, top, right, bottom = (np.clip(box, 0, 1) * (whole.size * 2)).tolist()
            if right > left and bottom > top:
                yield whole.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR, box=(left, top, right, bottom))
