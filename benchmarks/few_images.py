"""The default recipe on a part of the training images: does it decay, or copy them, as it trains?

Run: python benchmarks/few_images.py DATA --images 1000 --steps 40000 [--out DIR]
     python benchmarks/few_images.py DATA --images 300 --captions 1 --minutes 15 [--out DIR]

Snapshots are scored against other images of the training split, so the test split stays unused. The same command
continues a run that was stopped.
"""

import argparse
import csv
import json
import random
from pathlib import Path

import mirrorlab
from mirrorlab.common.files import write_json
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.score import scores_to_json
from mirrorlab.runs import snapshots
from mirrorlab.runs.folder import Run
from mirrorlab.training.devices import keep_freed_memory

SCORES = ["fd_dinov2", "r_precision_dinov2", "variety_dinov2", "copies_dinov2"]
VALIDATED = 256
SCORED = 500
NO_LIMIT = 100_000  # minutes


def write_part(data: Path, folder: Path, images: int, captions: int | None) -> None:
    """Three splits of the data's training images, at random. `captions` limits those of the new training split."""
    examples = sorted(read_corpus(data, ReadOptions()).splits["train"], key=lambda example: example.id)
    random.Random(0).shuffle(examples)
    splits = ["test"] * SCORED + ["val"] * VALIDATED + ["train"] * images
    if len(examples) < len(splits):
        raise SystemExit(f"This needs {len(splits):,} training images, and {data} has {len(examples):,}.")
    folder.mkdir(parents=True, exist_ok=True)
    rows = [["image", "caption", "split", "label"]]
    for number, (split, example) in enumerate(zip(splits, examples, strict=False)):
        example.image.open().save(folder / f"{number}.png")
        kept = example.captions[: captions if split == "train" else None]
        rows += [[f"{number}.png", caption, split, example.label] for caption in kept]
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def shown(score: float) -> str:
    return f"{score:,.{2 if score < 5 else 1 if score < 100 else 0}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, required=True)
    parser.add_argument("--captions", type=int, help="of each training image; by default all")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--minutes", type=float, help="for the whole run")
    budget.add_argument("--steps", type=int, help="for the GAN")
    parser.add_argument("--first", type=int, default=1024, help="the step of the first snapshot that is scored")
    parser.add_argument("--out", type=Path, default=Path("runs/few-images"))
    arguments = parser.parse_args()
    keep_freed_memory()
    part, run = arguments.out / "data", arguments.out / "run"
    if not (part / "captions.csv").exists():
        write_part(arguments.data, part, arguments.images, arguments.captions)
    settings = {"report.write": False, "snapshots": 100} | ({"t2i.steps": arguments.steps} if arguments.steps else {})
    mirrorlab.run(part, run, minutes=arguments.minutes or NO_LIMIT, settings=settings)
    served = snapshots.result_step(Run.open(run))
    earlier = [step for step in snapshots.stored(Run.open(run)) if step >= arguments.first]
    print(f"| Step | {' | '.join(f'`{name}`' for name in SCORES)} |\n|---|{'---|' * len(SCORES)}")
    for step in sorted({*earlier, served}):
        if not (saved := arguments.out / f"{step}.json").exists():
            write_json(saved, scores_to_json(mirrorlab.evaluate(run, metrics=SCORES, step=step, quiet=True)))
        scores = json.loads(saved.read_bytes())["scores"]
        figures = " | ".join(shown(scores[name]["value"]) for name in SCORES)
        print(f"| {step:,}{', the result' if step == served else ''} | {figures} |", flush=True)
    print(f"| Real images | {' | '.join(shown(scores[name]['real']) for name in SCORES)} |")


if __name__ == "__main__":
    main()
