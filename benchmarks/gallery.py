"""A model's images of fixed prompts at the first four seeds, each above what its captioner says of it.

Run: python benchmarks/gallery.py FIGURE.jpg [PROMPT ...] [--model RUN]
"""

import argparse
from pathlib import Path

from flower_recipes import PROMPTS
from PIL import Image, ImageDraw

import mirrorlab
from mirrorlab.evaluation.report.grids import INK, font_of, wrapped

SEEDS = 4
TILE = 128  # the lengths are for images of up to this size, and grow with larger ones
GAP = 4
BLOCK = SEEDS * (TILE + GAP) + 20, TILE + 94  # of one prompt


def block(model: mirrorlab.Model, prompt: str) -> Image.Image:
    """One prompt, its images and their captions."""
    images = [model.generate(prompt, seed=seed) for seed in range(SEEDS)]
    scale = max(1, images[0].width // TILE)
    tile, gap, small = scale * TILE, scale * GAP, font_of(scale * 11)
    figure = Image.new("RGB", (scale * BLOCK[0], scale * BLOCK[1]), "white")
    pen = ImageDraw.Draw(figure)
    pen.text((scale * 12, gap), prompt, INK, font_of(scale * 16))
    for seed, image in enumerate(images):
        left = scale * 12 + seed * (tile + gap)
        figure.paste(image.resize((tile, tile), Image.Resampling.NEAREST), (left, scale * 28))
        said = "\n".join(wrapped(model.caption(image), small, tile - gap, 4))
        pen.text((left, scale * 30 + tile), said, "#5b6270", small, spacing=scale * 2)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path)
    parser.add_argument("prompts", nargs="*", default=PROMPTS[:6])
    parser.add_argument("--model", default="builtin")
    arguments = parser.parse_args()
    model = mirrorlab.load(arguments.model)
    blocks = [block(model, prompt) for prompt in arguments.prompts]
    width, height = blocks[0].size
    figure = Image.new("RGB", (2 * width, (len(blocks) + 1) // 2 * height), "white")
    for number, one in enumerate(blocks):
        figure.paste(one, (number % 2 * width, number // 2 * height))
    figure.save(arguments.figure, quality=88, subsampling=0)


if __name__ == "__main__":
    main()
