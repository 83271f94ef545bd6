"""Where an image lies: the protocol, and its forms for files."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.io.images import ALMOST_BLACK, almost_black, decode_image, open_binary, open_image

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""

_SAMPLE = 32


@dataclass(frozen=True, slots=True)
class OnDisk:
    """An image that is settled by its fields and the contents of the file at `path`."""

    path: Path


@dataclass(frozen=True, slots=True)
class ImageFile(OnDisk):
    """With a `box`, it is cropped as in StackGAN and AttnGAN: to a square 1.5 times the box's longer side."""

    box: Box | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    def open(self) -> Image.Image:
        image = open_image(self.path)
        return image if self.box is None else image.crop(self.window(image.size))

    def window(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of the part that is used, in an image of this width and height."""
        if self.box is None:
            return 0, 0, *size
        left, top, width, height = map(int, self.box)
        radius = int(0.75 * max(width, height))
        x = (2 * left + width) // 2
        y = (2 * top + height) // 2
        window = max(0, x - radius), max(0, y - radius), min(size[0], x + radius), min(size[1], y + radius)
        if window[0] >= window[2] or window[1] >= window[3]:
            raise InputError(f"{self.path} has a box {self.box} that is empty or outside the image.")
        return window

    def stamp(self) -> str:
        digest = hashlib.sha256(repr(self.box).encode() if self.box else b"")
        with open_binary(self.path) as file:
            while block := file.read(2**20):
                digest.update(block)
        return digest.hexdigest()[:24]


@dataclass(frozen=True, slots=True)
class ImageSlice(OnDisk):
    """A run of bytes in a larger file, such as a member of a tar shard."""

    offset: int
    length: int
    name: str

    def open(self) -> Image.Image:
        return decode_image(io.BytesIO(self._read()), self.name)

    def stamp(self) -> str:
        return hashlib.sha256(self._read()).hexdigest()[:24]

    def _read(self) -> bytes:
        with open_binary(self.path) as file:
            file.seek(self.offset)
            return file.read(self.length)


class ImageSource(Protocol):
    """Where an image lies: a file, a member of a shard, a drawn scene. Small and picklable."""

    @property
    def name(self) -> str:
        """What to call it in a message."""

    def open(self) -> Image.Image:
        """The image in RGB as a person sees it, cropped if the data set says so; or an InputError."""

    def stamp(self) -> str:
        """Changes whenever the image does; stays when the data set is moved or copied."""


def refuse_almost_black(sources: Sequence[ImageSource]) -> None:
    """Where over a tenth of a sample fill only 14 of their 16 bits, or fewer. One among others may just be dark."""
    sample = sources[:: len(sources) // _SAMPLE + 1]
    tops = {}
    for source in sample:
        with suppress(InputError):  # whoever uses the images names the unreadable ones
            if not source.name.lower().endswith((".jpg", ".jpeg")) and (top := source.open().info.get(ALMOST_BLACK)):
                tops[source.name] = top
    if len(tops) > max(1, len(sample) / 10) or len(tops) == len(sample) > 0:
        raise InputError(almost_black(f"16-bit images, such as {next(iter(tops))},", max(tops.values())))
