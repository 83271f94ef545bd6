"""How an image of any shape becomes a network's square input."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from mirrorlab.common.files import read_rows
from mirrorlab.corpus.io.images import as_seen, square

Framing = Literal["centre", "whole"]
"""The central square, or the whole image squashed."""

LONGEST_RATIO = 3
"""Of an image that is kept for random crops; of a longer one, the middle is kept."""


def framed(image: Image.Image, size: int, framing: Framing) -> NDArray[np.uint8]:
    """[size, size, 3], resized with a Lanczos filter."""
    if framing == "centre":
        return square(image, size)
    image = image if image.mode == "RGB" else as_seen(image)
    return np.array(image.resize((size, size), Image.Resampling.LANCZOS))


def scaled(image: Image.Image, shorter_side: int) -> NDArray[np.uint8]:
    """[H, W, 3], in the image's own proportions."""
    factor = shorter_side / min(image.size)
    width, height = (min(round(side * factor), LONGEST_RATIO * shorter_side) for side in image.size)
    return np.array(ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS))


@dataclass(frozen=True)
class RandomCrops:
    """Squares from anywhere in images of differing shapes, which lie one after another in `values`."""

    values: NDArray[np.uint8]  # flat
    starts: NDArray[np.int64]  # [N]
    shapes: NDArray[np.int64]  # [N, 2]: height and width
    size: int

    def corners(self, rows: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
        """[B, 2]: top and left."""
        return rng.integers(self.shapes[rows] - self.size + 1)

    def cut(self, rows: NDArray[np.int64], corners: NDArray[np.int64]) -> NDArray[np.uint8]:
        """[B, size, size, 3]."""
        crops = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        for crop, row, (top, left) in zip(crops, rows, corners, strict=True):
            height, width = self.shapes[row]
            image = self.values[self.starts[row] :][: height * width * 3].reshape(height, width, 3)
            crop[:] = image[top : top + self.size, left : left + self.size]
        read_rows(self.values, rows[:0])  # hands the pages just read back to the system's cache
        return crops
