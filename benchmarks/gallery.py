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
TILE = 128
GAP = 4
BLOCK = SEEDS * (TILE + GAP) + 20, TILE + 94  # of one prompt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path)
    parser.add_argument("prompts", nargs="*", default=PROMPTS[:6])
    parser.add_argument("--model", default="builtin")
    arguments = parser.parse_args()
    model = mirrorlab.load(arguments.model)
    figure = Image.new("RGB", (2 * BLOCK[0] - 12, (len(arguments.prompts) + 1) // 2 * BLOCK[1]), "white")
    pen = ImageDraw.Draw(figure)
    for number, prompt in enumerate(arguments.prompts):
        left, top = 6 + number % 2 * BLOCK[0], 4 + number // 2 * BLOCK[1]
        pen.text((left, top), prompt, INK, font_of(16))
        for seed in range(SEEDS):
            image = model.generate(prompt, seed=seed)
            at = left + seed * (TILE + GAP)
            figure.paste(image.resize((TILE, TILE), Image.Resampling.NEAREST), (at, top + 24))
            said = "\n".join(wrapped(model.caption(image), font_of(11), TILE - GAP, 4))
            pen.text((at, top + 26 + TILE), said, "#5b6270", font_of(11), spacing=2)
    figure.save(arguments.figure, quality=92, subsampling=0)


if __name__ == "__main__":
    main()
