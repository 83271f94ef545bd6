"""The boxes of the objects in each image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.common.text import read_json
from mirrorlab.corpus.formats.entries import as_text

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the image's width and height."""


@dataclass(frozen=True)
class Layouts:
    """Each image's boxes by its id, and the ids by file name."""

    by_id: Mapping[str, Sequence[Box]] = field(default_factory=dict)
    ids: Mapping[str, str] = field(default_factory=dict)


def read_boxes(path: Path) -> Layouts:
    """The layouts of a COCO instances file. Crowds are left out."""
    data = read_json(path)
    try:
        images = {as_text(image["id"]): image for image in data["images"]}
        layouts: dict[str, list[Box]] = {key: [] for key in images}
        for entry in data["annotations"]:
            key = as_text(entry["image_id"])
            if key in images and not int(entry.get("iscrowd") or 0):
                (x, y, w, h) = map(float, entry["bbox"])
                width = images[key]["width"]
                height = images[key]["height"]
                box = x / float(width), y / float(height), (x + w) / float(width), (y + h) / float(height)
                if not all(map(math.isfinite, box)):
                    raise ValueError(f"image {key} has the box {entry['bbox']}")
                layouts[key].append(box)
        return Layouts(layouts, {image["file_name"]: key for key, image in images.items() if "file_name" in image})
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{path} is not a COCO instances file with image sizes and boxes ({error!r}).") from error
