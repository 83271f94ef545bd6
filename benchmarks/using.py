"""What users of a model wait for, here and at an earlier commit: the first result, bulk work, and a new set's features.

Run on a quiet machine: python benchmarks/using.py DATA [--against COMMIT] [--images N] [--rounds N]
Each figure is the median over the rounds, in which the versions take turns. The last line is JSON.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from earlier_commit import Environment, result_of, versions

from mirrorlab.corpus.io.images import find_images

PROMPT = "this flower has long yellow petals"


def features(folder: Path) -> float:
    """Seconds from image files to the cached features of the captioning recipes, without loading the backbone."""
    from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary
    from mirrorlab.runs.data import load_data
    from mirrorlab.runs.recipes import load_recipe
    from mirrorlab.runs.settings import parse_settings
    from mirrorlab.shared_encoders.image import build_backbone
    from mirrorlab.shared_encoders.image.cache import cached_features
    from mirrorlab.training.devices import choose_device, keep_freed_memory

    keep_freed_memory()
    settings = parse_settings(load_recipe("dino-transformer").values("laptop"))
    device = choose_device()
    backbone = build_backbone(settings.trunk, settings.size).to(device)
    started = time.perf_counter()
    data = load_data(folder, settings, quiet=True).framed(settings.caption_framing, quiet=True)
    for split in data.corpus.splits:
        cached_features(backbone, data.pairs(split, Vocabulary(SPECIALS), 1, device), split, lambda _: None)
    return time.perf_counter() - started


def command(environment: Environment, *arguments: object) -> float:
    started = time.perf_counter()
    line = [sys.executable, "-m", "mirrorlab", *map(str, arguments)]
    subprocess.run(line, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - started


def one_round(environment: Environment, folder: Path, prompts: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        return {
            "generate one": command(environment, "generate", PROMPT, "--out", f"{out}/one"),
            "generate all": command(environment, "generate", "--from", prompts, "--out", f"{out}/all"),
            "caption one": command(environment, "caption", find_images(folder)[0]),
            "caption all": command(environment, "caption", folder),
            "features": result_of(__file__, environment | {"MIRRORLAB_CACHE": f"{out}/cache"}, folder, "--features"),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with photographs")
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--images", type=int, default=200, help="of the bulk work and the features")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--features", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.features:
        print(features(arguments.data))
        return
    seconds = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch, versions(arguments.against) as found:
        (folder := Path(scratch, "images")).mkdir()
        for number, image in enumerate(find_images(arguments.data)[: arguments.images]):
            shutil.copyfile(image, folder / f"{number}{image.suffix}")
            (folder / f"{number}.txt").write_text(f"photograph {number}", encoding="utf-8")
        (prompts := Path(scratch, "prompts.txt")).write_text(f"{PROMPT}\n" * arguments.images, encoding="utf-8")
        for name, environment in [*found.items()] * arguments.rounds:
            for task, taken in one_round(environment, folder, prompts).items():
                seconds[task][name].append(taken)
    figures = {task: {name: round(median(taken), 2) for name, taken in of.items()} for task, of in seconds.items()}
    for task, of in figures.items():
        print(f"{task:<14}", *(f"{name}: {taken:6.1f} s  " for name, taken in of.items()))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
