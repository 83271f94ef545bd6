"""The main recipes on Oxford-102 at `laptop` size, for equal minutes on shared encoders: scores and samples.

Run: python benchmarks/flower_recipes.py FLOWERS [RECIPE ...] [--minutes M] [--out DIR]
Finished runs in DIR are not trained or scored again.
"""

import argparse
import json
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw

import mirrorlab
from mirrorlab.common.files import write_json
from mirrorlab.corpus.io.images import square
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.eval.score import scores_to_json
from mirrorlab.runs.data import read_splits
from mirrorlab.runs.folder import Run
from mirrorlab.training.devices import keep_freed_memory

RECIPES = ["stackgan", "stackgan++", "attngan", "dmgan", "mirrorgan", "dfgan"]
RECIPES += ["stackgan-fast", "attngan-fast", "dmgan-fast", "mirrorgan-fast", "mirrorgan-latent"]
SCORES = ["fd_dinov2", "is_resnet50", "r_precision_dinov2", "r_precision_damsm"]
PROMPTS = [
    "a yellow flower with many thin petals",
    "a red flower with wide rounded petals",
    "a white flower with a yellow center",
    "a purple flower with long pointed petals",
    "a pink flower with ruffled petals",
    "an orange flower with a dark center",
    "small blue flowers among green leaves",
    "a white flower with pink stripes",
]
ENCODER_STEPS = 1536
SAMPLES = 500
CELL = 128
MARGIN = 125
HEADER = 44


def samples(runs: list[Path], data: Path) -> dict[str, list[Image.Image]]:
    """Each run's first image of each prompt, at seed 0. An editor changes test images, which are evenly spread."""
    rows = {}
    for run in runs:
        model = mirrorlab.load(run)
        if model.settings.needs is None:
            rows[run.name] = model.generate(PROMPTS)
            continue
        examples = spread(read_splits(data, model.settings).splits["test"], len(PROMPTS))
        originals = rows["before editing"] = [
            Image.fromarray(square(example.image.open(), model.settings.size)) for example in examples
        ]
        rows[run.name] = [model.edit(image, prompt) for image, prompt in zip(originals, PROMPTS, strict=True)]
    return rows


def sheet(rows: dict[str, list[Image.Image]]) -> Image.Image:
    page = Image.new("RGB", (MARGIN + CELL * len(PROMPTS), HEADER + CELL * len(rows)), "white")
    pen = ImageDraw.Draw(page)
    for column, prompt in enumerate(PROMPTS):
        pen.text((MARGIN + CELL * column + 4, 4), textwrap.fill(prompt, 22), "black", font_size=11)
    for row, (name, images) in enumerate(rows.items()):
        pen.text((6, HEADER + CELL * row + CELL // 2), name, "black", anchor="lm", font_size=14)
        for column, picture in enumerate(images):
            enlarged = picture.resize((CELL, CELL), Image.Resampling.NEAREST)
            page.paste(enlarged, (MARGIN + CELL * column, HEADER + CELL * row))
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--minutes", type=float, default=7.5, help="for each recipe; scoring takes about one more")
    parser.add_argument("--out", type=Path, default=Path("runs/flower-recipes"))
    arguments = parser.parse_args()
    keep_freed_memory()
    unscored = {"report.write": False}
    encoders = arguments.out / "encoders"
    mirrorlab.run(arguments.data, encoders, stage="encoders", steps=ENCODER_STEPS, settings=unscored)
    print(f"| Recipe | Steps | {' | '.join(f'`{name}`' for name in SCORES)} |\n|---|---|{'---|' * len(SCORES)}")
    for recipe in arguments.recipes:
        run = arguments.out / recipe
        saved = arguments.out / f"{recipe}.json"
        if not saved.exists():
            options = {"recipe": recipe, "minutes": arguments.minutes, "encoders": encoders, "settings": unscored}
            mirrorlab.run(arguments.data, run, stage="t2i", **options)
            write_json(saved, scores_to_json(mirrorlab.evaluate(run, metrics=SCORES, samples=SAMPLES)))
        scores = json.loads(saved.read_bytes())["scores"]
        steps = " + ".join(f"{one.step:,}" for one in Run.open(run).index.stages if one.name in ("sketch", "t2i"))
        print(f"| `{recipe}` | {steps} | {' | '.join(format(scores[name]['value'], ',.1f') for name in SCORES)} |")
    print(f"| Real images | | {' | '.join(format(scores[name]['real'], ',.1f') for name in SCORES)} |")
    runs = [arguments.out / recipe for recipe in arguments.recipes]
    sheet(samples(runs, arguments.data)).save(arguments.out / "samples.png", optimize=True)


if __name__ == "__main__":
    main()
