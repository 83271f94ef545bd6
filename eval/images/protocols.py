"""Named protocols: everything that must be equal before two scores can be compared."""

import tomllib
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from PIL import Image
from pydantic import BaseModel, ConfigDict

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.corpus.examples import Example, usual_side

SMALL_IMAGES = 64
COUNT_TOLERANCE = 0.01
"""The official programs drop their last batches, so their own counts fall short by up to this share."""


class Truncation(BaseModel):
    """Noise is drawn from a normal distribution cut at ±`bound`, then multiplied by `scale`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    bound: float
    scale: float


class Protocol(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    source: str
    dataset: Literal["cub", "coco", "flowers"] | None = None
    split: Literal["test", "val"]
    crop: Literal["centre", "box"]
    """With "box", real images are first cut around their object, as the CUB reader does."""
    size: int | None = None
    """The side of the images; None for whatever the model draws."""
    resize: int | None = None
    """The shorter side of a real image before its middle is cut out; None for `size`."""
    samples: int | None = None
    real_pictures: int | None = None
    """How many the held-out split has."""
    per_picture: int | None = None
    """Generated images for each real one. Where `samples` is None, this gives the count."""
    caption_words: int | None = None
    truncation: Truncation | None = None
    networks: tuple[str, ...]
    classifier: str | None = None
    """The network of the Inception Score."""
    statistics: str | None = None
    """The authors' file of reference statistics."""
    metrics: tuple[str, ...] | None = None
    """None for the defaults of the table of metrics."""
    small_input: dict[str, int] = {}
    """The networks' input sizes for images of at most 64 px, which gain no detail from being enlarged further."""
    judge: Literal["damsm", "siglip", "fitted"] | None = None
    negatives: int | None = None
    negatives_from: Literal["other classes", "other images"] | None = None

    def split_among(self, splits: Collection[str]) -> str:
        """The held-out split. Copies of one data set disagree on whether it is called test or val."""
        for split in (self.split, "val" if self.split == "test" else "test"):
            if split in splits:
                return split
        raise InputError(f"The protocol {self.name} scores the {self.split} split, and this data set has none.")

    def input_size(self, network: str, image_size: int) -> int | None:
        """None for the network's standard size."""
        return self.small_input.get(network) if image_size <= SMALL_IMAGES else None

    def prompts(self, examples: Sequence[Example]) -> list[tuple[Example, str]]:
        """What to generate from: rounds over the examples, each round with their next caption."""
        count = len(examples) * self.per_picture if self.per_picture else self.samples or len(examples)
        places = (divmod(index, len(examples)) for index in range(count))
        return [(examples[at], examples[at].captions[turn % len(examples[at].captions)]) for turn, at in places]

    def frame(self, image: Image.Image, generated_size: int) -> Image.Image:
        """A real image as this protocol shows it to the network."""
        size = self.size or generated_size
        side = min(image.size) * size / (self.resize or size)
        left = (image.width - side) / 2
        top = (image.height - side) / 2
        resample = Image.Resampling.BILINEAR if self.resize else Image.Resampling.LANCZOS
        return image.resize((size, size), resample, box=(left, top, left + side, top + side))

    def departures(self, count: int, size: tuple[int, int], own_reference: bool, real: int | None) -> list[str]:
        """How a scoring differs from this protocol.

        `own_reference`: real images stood in for `statistics`. `real`: how many were taken, if any.
        """
        found = []
        if _differs(count, self.samples):
            found.append(f"{count:,} images instead of {self.samples:,}")
        if self.size is not None and size != (self.size, self.size):
            found.append(f"{size[0]}×{size[1]} px instead of {self.size}×{self.size}")
        if self.statistics is not None and own_reference:
            found.append(f"a reference other than {self.statistics}")
        if _differs(real, self.real_pictures):
            found.append(f"{real:,} real images instead of {self.real_pictures:,}")
        return found

    def enlarges(self, examples: Sequence[Example]) -> bool:
        """Whether this is a reduced copy of the data set: most of a few images are smaller than the protocol's."""
        return self.size is not None and usual_side(examples) < self.size / 1.5


def _differs(count: int | None, published: int | None) -> bool:
    return count is not None and published is not None and abs(count - published) > COUNT_TOLERANCE * published


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(files("mirrorlab.eval.images").joinpath("protocols.toml").read_text(encoding="utf-8"))


def protocol_names() -> list[str]:
    return list(_table())


def load_protocol(name: str) -> Protocol:
    """Names are matched without regard to case or hyphens, so "DM-GAN-CUB" is found too."""
    for known, settings in _table().items():
        if known.replace("-", "") == name.lower().replace("-", "").replace("_", ""):
            return Protocol(name=known, **settings)
    raise unknown("protocol", name, protocol_names())
