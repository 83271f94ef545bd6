"""Scenes and how they are drawn. Lengths are shares of the image's side; y points down."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[np.float64]

BACKGROUND = (24, 24, 32)
COLOURS = {
    "red": (230, 45, 45),
    "green": (45, 200, 70),
    "blue": (55, 95, 245),
    "yellow": (240, 220, 50),
    "purple": (190, 65, 225),
    "white": (235, 235, 235),
}
AREAS = {"circle": np.pi, "square": 2.89, "triangle": 2.0, "cross": 2.31}
"""Each shape's area at radius 1."""
SHAPES = tuple(AREAS)
PLURALS = {"circle": "circles", "square": "squares", "triangle": "triangles", "cross": "crosses"}
NUMBERS = {1: "one", 2: "two", 3: "three"}
PLACES = ("top left", "top right", "bottom left", "bottom right")


@dataclass(frozen=True, slots=True)
class Thing:
    colour: str
    shape: str
    x: float
    y: float
    radius: float

    @property
    def name(self) -> str:
        return f"{self.colour} {self.shape}"

    @property
    def place(self) -> str:
        return PLACES[2 * (self.y > 0.5) + (self.x > 0.5)]

    @property
    def box(self) -> tuple[float, float, float, float]:
        """Left, top, right, bottom."""
        half = self.radius * (0.85 if self.shape == "square" else 1)
        return self.x - half, self.y - half, self.x + half, self.y + half

    def mask(self, size: int) -> Array:
        """[size, size]: how much of each pixel lies in the shape, whose box has its centre at (x, y)."""
        centres = (np.arange(size) + 0.5) / size
        across = np.abs(centres - self.x)[None, :] / self.radius
        down = (centres - self.y)[:, None] / self.radius
        wide = np.maximum(across, np.abs(down))
        narrow = np.minimum(across, np.abs(down))
        match self.shape:  # signed distance to the outline, in radii
            case "circle":
                distance = np.hypot(across, down) - 1
            case "square":
                distance = wide - 0.85
            case "triangle":
                distance = np.maximum(down - 1, (2 * across - down - 1) / np.sqrt(5))
            case _:
                distance = np.maximum(wide - 1, narrow - 0.35)
        return np.clip(0.5 - distance * self.radius * size, 0, 1)

    def relations(self, other: "Thing") -> list[str]:
        """What holds between the quarters of the image that the two lie in."""
        (row, column) = self.place.split()
        (other_row, other_column) = other.place.split()
        found = [] if row == other_row else ["above" if row == "top" else "below"]
        return found if column == other_column else [*found, f"{column} of"]


@dataclass(frozen=True, slots=True)
class Scene:
    """One to three things, in reading order. An image source."""

    name: str
    things: tuple[Thing, ...]
    size: int

    def open(self) -> Image.Image:
        pixels = np.full((self.size, self.size, 3), BACKGROUND, dtype=float)
        for thing in self.things:
            pixels += thing.mask(self.size)[..., None] * (COLOURS[thing.colour] - pixels)
        return Image.fromarray(pixels.round().astype(np.uint8))

    def stamp(self) -> str:
        return repr((self.things, self.size))
