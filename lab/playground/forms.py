"""The fields of the current request, checked."""

import json
from dataclasses import dataclass
from typing import Any

from flask import request
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.io.images import decode_image
from mirrorlab.eval.comparison.escaping import one_line
from mirrorlab.eval.images.pixels import content_key
from mirrorlab.t2i.settings import MOST_GUIDANCE

LIMITS = {"count": 16, "rounds": 12, "beam": 20, "seed": 2**53 - 1, "text": 2000, "include": 200, "rater": 60}
LIMITS |= {"guidance": MOST_GUIDANCE, "strength": 1, "given": 4000, "style": 200}
"""The most of a number, or the most characters of a text."""
UPLOAD_MEGABYTES = 32


def text(name: str) -> str:
    given = request.form.get(name, "")
    if len(given) > LIMITS[name]:
        raise InputError(f"The field {name!r} takes at most {LIMITS[name]} characters, not {len(given)}.")
    return one_line(given)


def number(name: str, least: int, most: int | None = None) -> int:
    """`least` is also the value of a field that was left empty."""
    most = LIMITS[name] if most is None else most
    value = request.form.get(name, type=int) if request.form.get(name) else least
    if value is None or not least <= value <= most:
        raise InputError(f"The {name} must be a whole number from {least} to {most}.")
    return value


def decimal(name: str) -> float | None:
    value = request.form.get(name, type=float)
    if value is None and request.form.get(name):
        raise InputError(f"The {name} must be a number.")
    return value


def keeps_layout() -> bool:
    if (layout := request.form.get("layout", "")) not in ("", "kept"):
        raise InputError('The layout must be "kept", or be left out.')
    return bool(layout)


def given() -> dict[str, Any] | None:
    """One object, and never a string, which would name a file on the server."""
    if not (written := text("given")):
        return None
    try:
        value = json.loads(written)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The extra input is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError("The extra input must be one JSON object, in braces.")
    return value


@dataclass(frozen=True)
class Upload:
    """An image source that is already decoded."""

    image: Image.Image
    name: str = "the upload"

    def open(self) -> Image.Image:
        return self.image

    def stamp(self) -> str:
        return content_key(self.image).hex()


def captioner_extras() -> Extras:
    later = image("after")
    return Extras(styles=(style,) if (style := text("style")) else (), after=Upload(later) if later else None)


def image(field: str = "picture") -> Image.Image | None:
    """The upload. Its name serves only in messages."""
    upload = request.files.get(field)
    return decode_image(upload.stream, one_line(upload.filename or "")[:100]) if upload else None
