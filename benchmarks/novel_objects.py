"""Can a captioner name objects that its training captions never do?

Flickr8k's training and validation images whose captions name a held-out object are left out. UpDown learns from the
rest on frozen word vectors, and captions the whole test split with and without constraints from DETR's detections.

Run: python benchmarks/novel_objects.py FLICKR8K [--minutes M] [--out DIR]
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from statistics import fmean

import numpy as np

import mirrorlab
from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.decoding.objects import ObjectFilter
from mirrorlab.common.files import write_json
from mirrorlab.common.text import read_json
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.formats.object_files import Detection
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.eval.images.networks.detectors import DETR
from mirrorlab.inference.bulk.objects import SURE, detector
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.training.devices import choose_device, keep_freed_memory

HELD_OUT = {
    "bench": "bench benches",
    "boat": "boat boats",
    "frisbee": "frisbee frisbees",
    "horse": "horse horses",
    "motorcycle": "motorcycle motorcycles motorbike motorbikes",
    "skateboard": "skateboard skateboards",
    "surfboard": "surfboard surfboards",
    "umbrella": "umbrella umbrellas",
}
DETECTOR_SIZE = 320  # the images have 224 px


def named(captions: Sequence[str]) -> set[str]:
    words = {word for caption in captions for word in tokenize(caption)}
    return {name for name, forms in HELD_OUT.items() if words & set(forms.split())}


def write_data(splits: Mapping[str, Sequence[Example]], path: Path) -> None:
    """In Karpathy's layout; the test split stays whole."""
    images = [
        {"filename": one.image.name, "split": split, "sentences": [{"raw": caption} for caption in one.captions]}
        for split, examples in splits.items()
        for one in examples
        if split == "test" or not named(one.captions)
    ]
    write_json(path, {"images": images})


def detect(examples: Sequence[Example], path: Path) -> dict[str, list[Detection]]:
    """By image. They are kept in `path`, so that a second run is quick."""
    if not path.is_file():
        find = detector(f"detr:{DETR}", choose_device(), DETECTOR_SIZE)
        write_json(path, {one.id: list(map(astuple, find(Path(one.image.name)))) for one in examples})
    return {name: [Detection(*row) for row in rows] for name, rows in read_json(path).items()}


def f1(said: Sequence[str], examples: Sequence[Example], name: str) -> float:
    """An image shows the object if any of its references names it (Hendricks et al. 2016)."""
    cases = [
        (name in named([caption]), name in named(one.captions)) for caption, one in zip(said, examples, strict=True)
    ]
    return 2 * sum(map(all, cases)) / max(sum(map(sum, cases)), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=8, help="for training, the features included")
    parser.add_argument("--out", type=Path, default=Path("runs/novel-objects"))
    arguments = parser.parse_args()
    keep_freed_memory()
    splits = read_corpus(arguments.data.resolve(), ReadOptions()).splits
    listing = arguments.out / "data.json"
    write_data(splits, listing)
    settings = {"caption.embedding": "vectors", "report.write": False}
    run = mirrorlab.run(listing, arguments.out / "run", recipe="updown", minutes=arguments.minutes, settings=settings)
    pipeline = open_pipeline(run, None)
    test = splits["test"]
    assert not named(pipeline.prompts.vocabulary.words), "a held-out word was learned"
    context = StageContext(pipeline.components, load_data(listing, pipeline.settings, True), False)
    found = detect(test, arguments.out / "detections.json")
    features = context.features(pipeline.components.trained("trunk"), "test")
    chooser = ObjectFilter(SURE)
    systems = {
        "None": [Constraints()] * len(test),
        "All detections": [chooser.constraints(found[one.id]) for one in test],
        "Detections of held-out objects": [
            chooser.constraints([seen for seen in found[one.id] if seen.name in HELD_OUT]) for one in test
        ],
    }
    novel = [row for row, one in enumerate(test) if named(one.captions)]
    print(f"{len(context.pairs('train'))} training images; {len(novel)} of {len(test)} test images are novel.")
    print("| Constraints | F1 | CIDEr-D, novel | CIDEr-D, others | CIDEr-D, all |\n|---|---|---|---|---|")
    for title, wanted in systems.items():
        said = [
            caption.text
            for rows in np.array_split(np.arange(len(test)), 8)
            for caption in pipeline.captioning.caption(
                features.at(rows), pipeline.captioning.decoding(), [wanted[row] for row in rows]
            )
        ]
        write_json(arguments.out / f"{title}.json", {one.id: text for one, text in zip(test, said, strict=True)})
        each = mirrorlab.score_each(dict(enumerate(said)), dict(enumerate(one.captions for one in test)), ["cider_d"])
        groups = novel, each["cider_d"].keys() - {*novel}, each["cider_d"]
        figures = [fmean(f1(said, test, name) for name in HELD_OUT)]
        figures += [fmean(each["cider_d"][row] for row in rows) for rows in groups]
        print(f"| {title} | " + " | ".join(f"{100 * figure:.1f}" for figure in figures) + " |", flush=True)


if __name__ == "__main__":
    main()
