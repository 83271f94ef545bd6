"""Images with their captions, drawn as one figure."""

import json
import textwrap
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from mirrorlab.inference.figures import encoded, tile
from mirrorlab.runs.conditioning.generator import Pixels

GAP = 6
COLUMNS = 8
LINES = 5  # of a caption under its image, in a sheet
INK = "#1d2129"
REMARK_INK = "#b3261e"


def _font_file() -> Path:
    import matplotlib

    return Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"


@cache
def font_of(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_font_file(), size)


def undrawable(texts: Sequence[str]) -> list[str]:
    """The characters that the font lacks."""
    from matplotlib.ft2font import FT2Font

    known = FT2Font(str(_font_file())).get_charmap()
    return sorted({character for text in texts for character in text if ord(character) not in known})


def wrapped(text: str, font: ImageFont.FreeTypeFont, width: int, most: int | None = None) -> list[str]:
    """As many characters to a line as fit."""
    for characters in range(2 * width // int(font.size) + 2, 1, -1):
        lines = textwrap.wrap(text, characters, max_lines=most, placeholder="…")
        if all(font.getlength(line) <= width for line in lines):
            break
    return lines


def labelled_grid(
    captions: Sequence[str], rows: Sequence[Sequence[Pixels]], remarks: Sequence[str] = ()
) -> Image.Image:
    """A row of images for each caption, which stands whole on their left, above its remark in red."""
    side = tile(rows[0][0]).width
    font = font_of(side // 9)
    margin = 2 * side
    leading = round(1.25 * font.size)
    width = margin - 2 * GAP
    labels = [[(line, INK) for line in wrapped(caption, font, width)] for caption in captions]
    for label, remark in zip(labels, remarks, strict=False):
        label += [(line, REMARK_INK) for line in wrapped(remark, font, width)]
    heights = [max(side, leading * len(lines)) + GAP for lines in labels]
    figure = Image.new("RGB", (margin + len(rows[0]) * (side + GAP), sum(heights) + GAP), "white")
    pen = ImageDraw.Draw(figure)
    top = GAP
    for lines, row, height in zip(labels, rows, heights, strict=True):
        for number, (line, ink) in enumerate(lines):
            pen.text((GAP, top + (height - leading * len(lines)) // 2 + number * leading), line, ink, font)
        for column, pixels in enumerate(row):
            figure.paste(tile(pixels), (margin + column * (side + GAP), top))
        top += height
    return figure


def sample_sheet(captions: Sequence[str], images: Sequence[Pixels]) -> bytes:
    """A PNG file with each caption under its image. `first_row` reads it back."""
    side = tile(images[0]).width
    font = font_of(11)
    height = side + LINES * 13 + 2 * GAP
    sheet = Image.new("RGB", (GAP + COLUMNS * (side + GAP), GAP + -(-len(images) // COLUMNS) * height), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (caption, pixels) in enumerate(zip(captions, images, strict=True)):
        row, column = divmod(number, COLUMNS)
        left, top = GAP + column * (side + GAP), GAP + row * height
        sheet.paste(tile(pixels), (left, top))
        for place, line in enumerate(wrapped(caption, font, side, LINES)):
            pen.text((left, top + side + 2 + 13 * place), line, INK, font)
    notes = PngInfo()
    notes.add_itxt("captions", json.dumps(list(captions)))
    return encoded(sheet, "PNG", pnginfo=notes, compress_level=3)


def first_row(path: Path) -> list[tuple[str, Pixels]]:
    with Image.open(path) as sheet:
        captions = json.loads(sheet.info["captions"])[:COLUMNS]
        side = (sheet.width - GAP) // COLUMNS - GAP
        lefts = range(GAP, sheet.width, side + GAP)
        tiles = (np.asarray(sheet.crop((left, GAP, left + side, GAP + side))) for left in lefts)
        return list(zip(captions, tiles, strict=False))
