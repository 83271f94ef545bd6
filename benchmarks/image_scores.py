"""Image scores: speed and memory beside torch-fidelity, and how the pretrained networks behave.

    python benchmarks/image_scores.py speed IMAGES       two folders of new images, whole processes
    python benchmarks/image_scores.py memory IMAGES      peak memory at one and at ten times the images
    python benchmarks/image_scores.py damage DATA        FD-DINOv2 under blur and noise
    python benchmarks/image_scores.py shuffle DATA       R-precision of true and of shuffled captions
    python benchmarks/image_scores.py objects DATA       SOA by DETR of true and of mismatched captions

IMAGES is any folder of photographs and DATA a data set. Inception runs on seeded random weights, which cost the
same as the published ones.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image, ImageFilter, ImageOps

from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.images import find_images, open_image
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.eval import images

THEIRS = """
import json, sys, time, torch_fidelity
from torch_fidelity import utils
{timer}
utils.get_featuresdict_from_dataset = timed(utils.get_featuresdict_from_dataset)
found = torch_fidelity.calculate_metrics(input1=sys.argv[1], input2=sys.argv[2], fid=True, cuda=False, cache=False,
    verbose=False, feature_extractor_weights_path=sys.argv[3])
print(json.dumps([found["frechet_inception_distance"], sum(seconds), starts[0], time.process_time()]))
"""
OURS = """
import json, sys, time
from mirrorlab.eval.images import score_images
from mirrorlab.eval.images.inputs import sets
{timer}
sets.extract = timed(sets.extract)
found = score_images(sys.argv[1], sys.argv[2], "fid", weights=sys.argv[3], device="cpu", size=int(sys.argv[4]))
print(json.dumps([found["fid"].value, sum(seconds), starts[0], time.process_time()]))
"""
TIMER = """
seconds, starts = [], []
def timed(function):
    def run(*arguments, **options):
        starts.append(time.time())
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
        return result
    return run
"""


def seeded_inception(path: Path) -> Path:
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.inception_v3(num_classes=1008, aux_logits=False, init_weights=False)
    for weight in (parameter for parameter in model.parameters() if parameter.ndim > 1):
        torch.nn.init.kaiming_normal_(weight)
    torch.save(model.state_dict(), path)
    return path


def square(image: Image.Image, size: int) -> Image.Image:
    return ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS)


def save_folder(folder: Path, paths: Sequence[Path]) -> Path:
    folder.mkdir()
    for index, path in enumerate(paths):
        square(open_image(path), 256).save(folder / f"{index:05}.png", compress_level=1)
    return folder


def measure(program: str, *arguments: object, **variables: str) -> dict[str, float]:
    """Run a program in a new process with an empty cache. Its peak memory counts from when the weights are loaded."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as errors:
        command = [sys.executable, "-c", program.format(timer=TIMER), *map(str, arguments)]
        start = time.perf_counter()
        samples = []
        process = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | {"MIRRORLAB_CACHE": cache, **variables}
        )
        while process.poll() is None:
            samples.append((time.time(), process.memory_info().rss))
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        if process.returncode:
            errors.seek(0)
            raise SystemExit(errors.read().decode(errors="replace"))
        value, network_seconds, loaded, cpu_seconds = json.loads(process.stdout.read())
    peak = max(size for moment, size in samples if moment >= loaded)
    times = {"seconds": seconds, "cpu_seconds": cpu_seconds, "network_seconds": network_seconds}
    return {"fid": value, **times, "peak_mb": peak / 2**20}


def speed(source: Path, count: int = 64) -> dict[str, object]:
    paths = find_images(source)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = [save_folder(Path(scratch, "a"), paths[:count]), save_folder(Path(scratch, "b"), paths[-count:])]
        weights = seeded_inception(Path(scratch, "inception.pth"))
        theirs = measure(THEIRS, *inputs, weights)
        ours = measure(OURS, *inputs, weights, 299)
    ratios = {key: theirs[key] / ours[key] for key in ("seconds", "cpu_seconds", "network_seconds", "peak_mb")}
    return {"torch-fidelity": theirs, "ours": ours, "ratios": ratios, "fid_gap": abs(ours["fid"] / theirs["fid"] - 1)}


def memory(source: Path, count: int = 100) -> dict[str, object]:
    """The network is fed at 75 px to save time. That shrinks its fixed memory, and nothing that grows."""
    paths = find_images(source)
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        weights = seeded_inception(Path(scratch, "inception.pth"))
        real = save_folder(Path(scratch, "real"), paths[-count:])
        for total in (count, 10 * count):
            folder = save_folder(Path(scratch, str(total)), paths[:total])
            # glibc otherwise keeps a varying part of the weights file's freed memory, and growth hides in it.
            peaks[total] = measure(OURS, folder, real, weights, 75, MALLOC_MMAP_THRESHOLD_="65536")["peak_mb"]
    added = {"features": 9 * count * (2048 + 1008) * 4 / 2**20, "pixels": 9 * count * 256 * 256 * 3 / 2**20}
    return {"peak_mb": peaks, "growth_mb": peaks[10 * count] - peaks[count], "added_mb": added}


def spread(examples: Sequence[Example], count: int) -> list[Example]:
    return list(examples[:: max(1, len(examples) // count)][:count])


def damage(data: Path, count: int = 60) -> dict[str, object]:
    network = images.load_network("dinov2", size=112)
    drawn = [square(example.image.open(), 112) for example in spread(read_corpus(data).splits["train"], 2 * count)]
    real = images.extract(network, drawn[::2]).vectors
    others = drawn[1::2]
    grain = np.random.default_rng(0).normal(size=(len(others), 112, 112, 3))
    sets = {
        "untouched": others,
        **{f"blur {radius}": [p.filter(ImageFilter.GaussianBlur(radius)) for p in others] for radius in (1, 2, 4)},
        **{
            f"noise {level}": (np.stack(others) + level * grain).clip(0, 255).astype(np.uint8) for level in (15, 30, 60)
        },
    }
    return {name: images.frechet_distance(images.extract(network, s).vectors, real).value for name, s in sets.items()}


def shuffle(data: Path, count: int = 200) -> dict[str, object]:
    network = images.load_network("dinov2", size=112)
    splits = read_corpus(data).splits
    train = spread(splits["train"], 3 * count)
    test = spread(splits["test"], count)
    fitting, scored = (images.extract(network, [e.image for e in part], cache=True).vectors for part in (train, test))
    judge = images.fit_judge(fitting, [example.captions[:3] for example in train])
    seen = judge.images(scored)
    said = judge.texts([example.captions[0] for example in test])
    labels = np.array([example.label for example in test])
    random = np.random.default_rng(0)
    orders = [random.permutation(len(test)) for _ in range(200)]
    return {
        name: {
            "true": images.r_precision(seen, said, classes).value,
            "shuffled": np.mean([images.r_precision(seen[order], said, classes).value for order in orders]),
        }
        for name, classes in (("against other classes", labels), ("against any other caption", None))
    }


def objects(data: Path, count: int = 79) -> dict[str, object]:
    detector = images.load_detector("detr")
    examples = spread(read_corpus(data).splits["val"], count)
    drawn = [example.image for example in examples for _ in example.captions]
    captions = [caption for example in examples for caption in example.captions]
    half = len(captions) // 2
    return {
        name: dict(
            zip(("soa_c", "soa_i"), (s.value for s in images.object_accuracy(detector, drawn, texts)), strict=True)
        )
        for name, texts in (("true", captions), ("mismatched", captions[half:] + captions[:half]))
    }


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory, damage, shuffle, objects)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("source", type=Path)
    parser.add_argument("--count", type=int, help="images in a set")
    arguments = parser.parse_args()
    print(json.dumps(parts[arguments.part](arguments.source, *filter(None, [arguments.count])), indent=1))


if __name__ == "__main__":
    main()
