"""The fields of the current request, checked."""

from flask import request
from PIL import Image

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.io.images import decode_image
from mirrorlab.eval.comparison.escaping import one_line

LIMITS = {"count": 16, "rounds": 12, "beam": 20, "seed": 2**53 - 1, "text": 2000, "include": 200, "rater": 60}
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


def image() -> Image.Image | None:
    """The upload. Its name serves only in messages."""
    upload = request.files.get("picture")
    return decode_image(upload.stream, one_line(upload.filename or "")[:100]) if upload else None
