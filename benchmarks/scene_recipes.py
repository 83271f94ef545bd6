"""Does each recipe learn the scenes? Trains it at `tiny` size on shared encoders, and asks the oracle.

Run: python benchmarks/scene_recipes.py [RECIPE ...] [--minutes M] [--out DIR] [--split val]
Finished runs in DIR are not trained again.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean

from given_recipes import takes_more

import mirrorlab
from mirrorlab.corpus.scenes.faithfulness import judge_images, things_of
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.recipes import built_in, load_recipe
from mirrorlab.training.devices import keep_freed_memory

ENCODER_STEPS = 640


def row(run: Path, captions: list[str]) -> str:
    """The share of right images, and the same when each is drawn from another scene's caption."""
    pipeline = open_pipeline(run, None)
    shares = []
    for prompts in (captions, random.Random(0).sample(captions, len(captions))):
        pictures = pipeline.generation.images(prompts, range(len(prompts)), exact=False)
        shares.append(100 * fmean(judge_images(pictures, captions)["one_object"]))
    index = pipeline.components.run.index
    steps = " + ".join(f"{stage.step:,}" for stage in index.stages if stage.name in ("sketch", "t2i"))
    return f"| `{index.recipe}` | {steps} | {shares[0]:.1f} | {shares[1]:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=[name for name in built_in("t2i") if not takes_more(name)])
    parser.add_argument("--minutes", type=float, default=4.5, help="for each recipe; the encoders take half of one")
    parser.add_argument("--out", type=Path, default=Path("runs/scene-recipes"))
    parser.add_argument("--split", choices=["val", "test"], default="test")
    arguments = parser.parse_args()
    keep_freed_memory()
    unscored = {"report.write": False}
    encoders = arguments.out / "encoders"
    mirrorlab.run(out=encoders, stage="encoders", steps=ENCODER_STEPS, settings=unscored)
    singles = [example for example in scenes(32).splits[arguments.split] if len(things_of(example)) == 1]
    captions = [example.captions[number % len(example.captions)] for number, example in enumerate(singles)]
    print("| Recipe | Steps | Right, % | With shuffled captions, % |\n|---|---|---|---|")
    for recipe in arguments.recipes:
        run = arguments.out / Path(recipe).name
        own = "autoencoder" in load_recipe(recipe).values("tiny")["encoders"].get("losses", {})  # DAMSM's know pairs
        shared = None if own else encoders
        mirrorlab.run(
            out=run, recipe=recipe, stage="t2i", minutes=arguments.minutes, encoders=shared, settings=unscored
        )
        print(row(run, captions), flush=True)


if __name__ == "__main__":
    main()
