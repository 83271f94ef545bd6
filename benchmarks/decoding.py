"""Beam-5 decoding of trained captioners: a batch at a time, against the same search image by image.

Run: python benchmarks/decoding.py RUN [RUN ...] [--images N]
Features come from the cache, so only decoding is timed. The last line is JSON.
"""

import argparse
import json
import time
from pathlib import Path

from mirrorlab.inference.generation import BATCH
from mirrorlab.inference.pipeline import Pipeline, open_pipeline
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import data_of, load_data
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.devices import keep_freed_memory

BEAM = 5
ROUNDS = 2


def timed(pipeline: Pipeline, image: ImageFeatures, size: int) -> tuple[float, list[str]]:
    started = time.perf_counter()
    decoding = pipeline.captioning.decoding(BEAM)
    batches = (image[start : start + size] for start in range(0, len(image.regions), size))
    said = [caption.text for batch in batches for caption in pipeline.captioning.caption(batch, decoding)]
    return time.perf_counter() - started, said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    keep_freed_memory()
    print("| Recipe | Preset | Batched, pictures/s | One by one | Ratio | Equal captions |\n|---|---|---|---|---|---|")
    ratios = {}
    for run in arguments.runs:
        pipeline = open_pipeline(run, arguments.device)
        folder = pipeline.components.run
        context = StageContext(pipeline.components, load_data(data_of(folder, None), folder.settings, True), True)
        features = context.features_for_captioner(pipeline.components.trained("trunk"), "test")
        image = features.at(context.pairs("test").spread(arguments.images))
        timed(pipeline, image[:2], 1)
        rounds = [(timed(pipeline, image, BATCH), timed(pipeline, image, 1)) for _ in range(ROUNDS)]
        (batched, together), (single, alone) = map(min, zip(*rounds, strict=True))
        ratios[str(run)] = round(single / batched, 2)
        count = len(together)
        print(
            f"| `{folder.index.recipe}` | {folder.index.preset} | {count / batched:.0f} | {count / single:.0f} "
            f"| {single / batched:.1f} | {sum(map(str.__eq__, together, alone))} of {count} |",
            flush=True,
        )
    print(json.dumps({"speedup": ratios}))


if __name__ == "__main__":
    main()
