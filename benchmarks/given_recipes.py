"""Does each system with an extra input learn to follow it? Trains it at `tiny` size, and asks the oracle.

Run: python benchmarks/given_recipes.py [RECIPE ...] [--minutes M] [--out DIR] [--split val]
Finished runs in DIR are not trained again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import mirrorlab
from mirrorlab.eval.images.protocols import load_protocol
from mirrorlab.evaluation.evaluator import score_samples
from mirrorlab.evaluation.metrics import oracle
from mirrorlab.evaluation.samples import OUR_PROTOCOL, Samples
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.data import Data, load_data
from mirrorlab.runs.recipes import built_in, load_recipe
from mirrorlab.runs.settings import parse_settings
from mirrorlab.training.devices import keep_freed_memory
from mirrorlab.training.progress import clock_time


def takes_more(recipe: str) -> bool:
    return parse_settings(load_recipe(recipe).values("tiny")).needs is not None


def row(run: Path, split: str) -> str:
    pipeline = open_pipeline(run, None)
    prepared = load_data(None, pipeline.settings, quiet=True).prepared
    index = pipeline.components.run.index
    if split == "val":  # as the only held-out split, it is the one that is scored
        kept = {name: examples for name, examples in prepared.corpus.splits.items() if name != "test"}
        prepared = replace(prepared, corpus=replace(prepared.corpus, splits=kept))
    samples = Samples(pipeline, Data(prepared), load_protocol(OUR_PROTOCOL), None, None, quiet=True)
    scores = oracle.of_images(samples) if samples.extra_inputs else score_samples(samples, True, ["bleu"])
    found = {name.removeprefix("oracle_"): f"{score.value:.1f}" for name, score in scores.items() if "oracle" in name}
    cells = [f"`{index.recipe}`", clock_time(index.seconds), f"{index.stages[-1].step:,}"]
    cells += [found.pop("given"), found.pop("given_shuffled"), ", ".join(map(" ".join, found.items()))]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=[*filter(takes_more, built_in())])
    parser.add_argument("--minutes", type=float, help="for each recipe; by default the preset's")
    parser.add_argument("--out", type=Path, default=Path("runs/given-recipes"))
    parser.add_argument("--split", choices=["val", "test"], default="test")
    arguments = parser.parse_args()
    keep_freed_memory()
    print("| Recipe | Time | Steps | Followed, % | Shuffled, % | Also, % |\n|---|---|---|---|---|---|")
    for recipe in arguments.recipes:
        run = arguments.out / Path(recipe).name
        stage = load_recipe(recipe).task
        mirrorlab.run(out=run, recipe=recipe, stage=stage, minutes=arguments.minutes, settings={"report.write": False})
        print(row(run, arguments.split), flush=True)


if __name__ == "__main__":
    main()
