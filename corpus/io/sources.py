"""Pictures that lie in files."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.io.images import decode_picture, open_binary, open_picture

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""


@dataclass(frozen=True, slots=True)
class OnDisk:
    """A picture that is settled by its fields and the contents of the file at `path`."""

    path: Path


@dataclass(frozen=True, slots=True)
class PictureFile(OnDisk):
    """With a `box`, it is cropped as in StackGAN and AttnGAN: to a square 1.5 times the box's longer side."""

    box: Box | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    def open(self) -> Image.Image:
        picture = open_picture(self.path)
        return picture if self.box is None else picture.crop(self.window(picture.size))

    def window(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of the part that is used, in a picture of this width and height."""
        if self.box is None:
            return 0, 0, *size
        left, top, width, height = map(int, self.box)
        radius, x, y = int(0.75 * max(width, height)), (2 * left + width) // 2, (2 * top + height) // 2
        window = max(0, x - radius), max(0, y - radius), min(size[0], x + radius), min(size[1], y + radius)
        if window[0] >= window[2] or window[1] >= window[3]:
            raise InputError(f"{self.path} has a box {self.box} that is empty or outside the picture.")
        return window

    def stamp(self) -> str:
        digest = hashlib.sha256(repr(self.box).encode() if self.box else b"")
        with open_binary(self.path) as file:
            while block := file.read(2**20):
                digest.update(block)
        return digest.hexdigest()[:24]


@dataclass(frozen=True, slots=True)
class PictureSlice(OnDisk):
    """A run of bytes in a larger file, such as a member of a tar shard."""

    offset: int
    length: int
    name: str

    def open(self) -> Image.Image:
        return decode_picture(io.BytesIO(self._read()), self.name)

    def stamp(self) -> str:
        return hashlib.sha256(self._read()).hexdigest()[:24]

    def _read(self) -> bytes:
        with open_binary(self.path) as file:
            file.seek(self.offset)
            return file.read(self.length)
