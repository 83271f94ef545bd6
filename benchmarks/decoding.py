"""Beam-5 decoding of trained captioners: a batch at a time, against the same search picture by picture.

Run: python benchmarks/decoding.py RUN [RUN ...] [--pictures N]
Features come from the cache, so only decoding is timed. The last line is JSON.
"""

import argparse
import json
import time
from pathlib import Path

from mirrorlab.model import BATCH, Engine, open_engine
from mirrorlab.runs.data import load_data
from mirrorlab.shared_encoders.image.backbones import ImageFeatures
from mirrorlab.stages.context import Bench
from mirrorlab.train.resume import data_of
from mirrorlab.training.devices import keep_freed_memory

BEAM, ROUNDS = 5, 2


def timed(engine: Engine, image: ImageFeatures, size: int) -> tuple[float, list[str]]:
    started, decoding = time.perf_counter(), engine.decoding(BEAM)
    batches = (image[start : start + size] for start in range(0, len(image.regions), size))
    said = [caption.text for batch in batches for caption in engine.say(batch, decoding)]
    return time.perf_counter() - started, said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--pictures", type=int, default=128)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    keep_freed_memory()
    print("| Recipe | Preset | Batched, pictures/s | One by one | Ratio | Equal captions |\n|---|---|---|---|---|---|")
    ratios = {}
    for run in arguments.runs:
        engine = open_engine(run, arguments.device)
        folder = engine.components.run
        bench = Bench(engine.components, load_data(data_of(folder, None), folder.settings, True), True)
        features = bench.features_for_captioner(engine.components.trained("trunk"), "test")
        image = features.at(bench.pairs("test").spread(arguments.pictures))
        timed(engine, image[:2], 1)
        rounds = [(timed(engine, image, BATCH), timed(engine, image, 1)) for _ in range(ROUNDS)]
        (batched, together), (single, alone) = map(min, zip(*rounds, strict=True))
        ratios[str(run)], count = round(single / batched, 2), len(together)
        print(
            f"| `{folder.index.recipe}` | {folder.index.preset} | {count / batched:.0f} | {count / single:.0f} "
            f"| {single / batched:.1f} | {sum(map(str.__eq__, together, alone))} of {count} |",
            flush=True,
        )
    print(json.dumps({"speedup": ratios}))


if __name__ == "__main__":
    main()
