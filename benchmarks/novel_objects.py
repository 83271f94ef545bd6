"""Can a captioner name objects that the captions of its training images never do?

The training and validation images whose captions name a held-out object are left out of the pairs. `dcc`, `noc` and
`lstm-c` get those training images with the object's name as a label, and their captions as sentences without images.
`dnoc` has a detector that knows the objects, and `updown` is tried with and without constraints from that detector.

Run: python benchmarks/novel_objects.py [FLICKR8K] [--recipes NAME ...] [--steps N] [--out DIR] [--split val]
Without FLICKR8K it takes the built-in scenes, and holds out the cross. Finished runs in DIR are not trained again.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import mirrorlab
from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.decoding.objects import ObjectFilter
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.files import write_json, write_text
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.sources import ImageFile
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.inference.bulk.annotating import detections
from mirrorlab.inference.bulk.objects import SURE
from mirrorlab.inference.captioning import CaptionerInput
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.training.devices import choose_device, keep_freed_memory
from mirrorlab.training.progress import clock_time

Splits = Mapping[str, Sequence[Example]]


@dataclass(frozen=True)
class Setup:
    held_out: Mapping[str, str]  # each object's words
    detector: str
    detector_size: int
    preset: str
    steps: int
    size: int  # at which the captioners without a detector see an image
    of_updown: Mapping[str, Any]

    def named(self, captions: Sequence[str]) -> set[str]:
        words = {word for caption in captions for word in tokenize(caption)}
        return {name for name, forms in self.held_out.items() if words & set(forms.split())}


_OBJECTS = ("bench benches", "boat boats", "frisbee frisbees", "horse horses", "skateboard skateboards")
_OBJECTS += ("motorcycle motorcycles motorbike motorbikes", "surfboard surfboards", "umbrella umbrellas")
FLICKR8K = Setup(
    {forms.split()[0]: forms for forms in _OBJECTS}, "detr", 224, "laptop", 512, 154, {"caption.embedding": "vectors"}
)
_ON_SHAPES = {"trunk.name": "shapes", "trunk.count": 4, "caption.embedding": "tied", "caption.losses.sentence": 0}
SCENES = Setup({"cross": "cross crosses"}, "shapes", 32, "tiny", 1600, 32, _ON_SHAPES)


def saved_scenes(folder: Path) -> Splits:
    folder.mkdir(parents=True, exist_ok=True)
    splits = dict[str, list[Example]]()
    for split, examples in scenes(32, 4000).splits.items():
        for one in examples:
            if not (path := folder.resolve() / f"{one.id}.png").is_file():
                one.image.open().save(path)
            splits.setdefault(split, []).append(Example(one.id, ImageFile(path), one.captions))
    return splits


def write_data(setup: Setup, splits: Splits, folder: Path) -> dict[str, str]:
    """The pairs as `data.json`, in Karpathy's layout. It returns the settings that name what was held out."""
    images = [
        {"filename": one.image.name, "split": split, "sentences": [{"raw": caption} for caption in one.captions]}
        for split, examples in splits.items()
        for one in examples
        if split == "test" or not setup.named(one.captions)
    ]
    write_json(folder / "pairs" / "data.json", {"images": images})
    held_out = [one for one in splits["train"] if setup.named(one.captions)]
    for one in held_out:
        if not (path := folder / "labelled" / min(setup.named(one.captions)) / Path(one.image.name).name).is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(Path(one.image.name).read_bytes())
    write_text(folder / "sentences.txt", "\n".join(sorted(caption for one in held_out for caption in one.captions)))
    return {"caption.labelled": str(folder / "labelled"), "caption.sentences": str(folder / "sentences.txt")}


def figures(setup: Setup, said: Sequence[str], examples: Sequence[Example]) -> str:
    """An image shows an object if any of its references names it (Hendricks et al. 2016)."""
    found = [setup.named([caption]) for caption in said]
    true = [setup.named(one.captions) for one in examples]
    cases = ([(name in a, name in b) for a, b in zip(found, true, strict=True)] for name in setup.held_out)
    f1 = fmean(2 * sum(map(all, own)) / max(sum(map(sum, own)), 1) for own in cases)
    each = mirrorlab.score_each(dict(enumerate(said)), dict(enumerate(one.captions for one in examples)), ["cider_d"])
    groups = (
        [score for row, score in each["cider_d"].items() if bool(true[row]) in kinds] for kinds in ({1}, {0}, {0, 1})
    )
    return " | ".join(f"{100 * figure:.1f}" for figure in (f1, *map(fmean, groups)))


def constraints(setup: Setup, examples: Sequence[Example]) -> list[Constraints]:
    """Of the detections of held-out objects."""
    found = detections({one.id: one.image for one in examples}, setup.detector, setup.detector_size, choose_device())
    return [
        ObjectFilter(SURE).constraints([one for one in seen if one.name in setup.held_out]) for _, (_, seen) in found
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--recipes", nargs="+", default=["updown", "dcc", "noc", "lstm-c", "dnoc"])
    parser.add_argument("--steps", type=int, help="for each recipe; by default 1,600 on the scenes and 512 on Flickr8k")
    parser.add_argument("--out", type=Path, default=Path("runs/novel-objects"))
    parser.add_argument("--split", choices=["val", "test"], default="test")
    arguments = parser.parse_args()
    keep_freed_memory()
    setup, out = FLICKR8K if arguments.data else SCENES, arguments.out
    splits = (
        read_corpus(arguments.data.resolve(), ReadOptions()).splits if arguments.data else saved_scenes(out / "scenes")
    )
    further = write_data(setup, splits, out)
    scored = splits[arguments.split]
    print(f"{sum(bool(setup.named(one.captions)) for one in scored)} of {len(scored)} images show a held-out object.")
    print("| Recipe | Time | F1 | Shuffled F1 | CIDEr-D, novel | Others | All |\n|---|---|---|---|---|---|---|")
    for recipe in arguments.recipes:
        own = setup.of_updown if recipe == "updown" else further if CAPTIONERS[recipe].learns_from_labels else {}
        options: dict[str, Any] = {"recipe": recipe, "preset": setup.preset, "steps": arguments.steps or setup.steps}
        size = setup.detector_size if CAPTIONERS[recipe].needs_detector else setup.size
        settings = {"report.write": False, "size": size, **own}
        run = mirrorlab.run(out / "pairs" / "data.json", out / recipe, settings=settings, **options)
        pipeline = open_pipeline(run, None)
        captioning = pipeline.captioning
        pixels = [captioning.pixels(one.image.open()) for one in scored]
        rows = {f"`{recipe}`": [Constraints()] * len(scored)}
        if recipe == "updown":
            rows["`updown`, constrained"] = constraints(setup, scored)
        for title, wanted in rows.items():
            inputs = (CaptionerInput(image, wanted=words) for image, words in zip(pixels, wanted, strict=True))
            said = [caption.text for caption in captioning.describe(inputs, captioning.decoding())]
            write_json(
                out / f"{'-'.join(tokenize(title))}.json", dict(zip((one.id for one in scored), said, strict=True))
            )
            f1, rest = figures(setup, said, scored).split(" | ", 1)
            control = figures(setup, [*said[1:], said[0]], scored).split(" | ")[0]
            seconds = pipeline.components.run.index.stages[-1].seconds
            print(f"| {title} | {clock_time(seconds)} | {f1} | {control} | {rest} |", flush=True)


if __name__ == "__main__":
    main()
