"""Semantic Object Accuracy (SOA): Hinz et al. 2020."""

import json
import re
import tomllib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.eval.images.arrays import Stated, mean_interval
from mirrorlab.eval.images.cache import Store
from mirrorlab.eval.images.features import full_precision, with_progress
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.detectors import Detector
from mirrorlab.eval.images.pixels import ImageInput, as_rgb, content_key, each_image
from mirrorlab.eval.score import Score, Scores

RESAMPLES = 1000


@cache
def word_lists() -> dict[str, list[str]]:
    """The phrases of each object, and under "" those that name none."""
    table = tomllib.loads(files(__package__).joinpath("soa.toml").read_text(encoding="utf-8"))
    return {**table["objects"], "": table["ignored"]}


@cache
def _phrases() -> tuple[re.Pattern[str], dict[str, str]]:
    meanings = {
        form: label
        for label, phrases in word_lists().items()
        for phrase in phrases
        for form in (
            phrase,
            re.sub(r"(?<=[^aeiou])y$", "ie", phrase) + ("es" if phrase.endswith(("s", "x", "ch", "sh")) else "s"),
        )
    }
    return re.compile(rf"\b(?:{'|'.join(sorted(meanings, key=len, reverse=True))})\b"), meanings


def objects_named(caption: str) -> set[str]:
    """The COCO objects that an English caption asks for."""
    pattern, meanings = _phrases()
    return {meanings[phrase] for phrase in pattern.findall(re.sub(r"[\s-]+", " ", caption.lower()))} - {""}


def object_of_folder(name: str) -> set[str]:
    """The object of an image in the SOA authors' layout, where folder label_05 or label_05_bus holds the buses."""
    labels = [label for label in word_lists() if label]
    numbers = [int(number) for number in re.findall(r"(?:^|/)label_(\d\d)(?:_[^/]*)?(?=/)", name)]
    return {labels[number] for number in numbers if number < len(labels)}


def object_accuracy(
    detector: Detector,
    images: Sequence[ImageInput],
    wanted: Sequence[str | Collection[str]],
    *,
    protocol: Stated = None,
) -> tuple[Score, Score]:
    """SOA-C and SOA-I: the percentage of wanted objects that are found, averaged over kinds and over images.

    `wanted` has for each image its caption, or a collection of COCO's names. Images that want none are left out.
    """
    if len(images) != len(wanted):
        raise InputError(f"SOA needs one caption per image, and has {len(wanted)} for {len(images)}.")
    asked = [objects_named(entry) if isinstance(entry, str) else set(entry) for entry in wanted]
    used = [index for index, labels in enumerate(asked) if labels]
    kinds = sorted(set().union(*asked))
    if not used:
        raise InputError("SOA needs captions that name one of COCO's 80 objects, in English; none of these does.")
    if strange := [kind for kind in kinds if kind not in detector.labels]:
        raise InputError(f"The detector {detector.protocol['network']} has no class {strange[0]!r}; SOA needs COCO's.")
    found = _detect(detector, (images[index] for index in used))
    tries = np.array([[kind in asked[index] for kind in kinds] for index in used])  # [images, kinds]
    hits = tries & np.array([[kind in labels for kind in kinds] for labels in found])
    stated = {**detector.protocol, "generated": len(used), "objects": int(tries.sum()), "classes": len(kinds)}
    stated |= protocol or {}
    rows, columns = np.nonzero(tries)
    per_object = 100.0 * hits[rows, columns]
    by_class = Score(_class_mean(columns, per_object), stated, _class_interval(rows, columns, per_object))
    return by_class, Score(float(per_object.mean()), stated, mean_interval(per_object, rows, 0, 100))


def _detect(detector: Detector, images: Iterable[ImageInput]) -> list[set[str]]:
    found = []
    with Store([detector.name, dict(detector.protocol)]) as store, full_precision(detector.device):
        for image in with_progress(each_image(images), detector.name):
            key = content_key(image)
            if not (record := store.find([key])):
                record = {key: json.dumps(sorted(detector.detect(as_rgb(image)))).encode()}
                store.keep(record)
            found.append(set(json.loads(record[key])))
    return found


def _class_mean(kinds: np.ndarray, values: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    totals = np.bincount(kinds, values * weights)
    counts = np.bincount(kinds, np.ones(len(kinds)) * weights)
    return float((totals[counts > 0] / counts[counts > 0]).mean())


def _class_interval(images: np.ndarray, kinds: np.ndarray, values: np.ndarray) -> tuple[float, float] | None:
    """A bootstrap over the images."""
    count = int(images.max()) + 1
    if count < 2:
        return None
    random = np.random.default_rng(0)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    low, high = np.percentile([_class_mean(kinds, values, draw[images]) for draw in draws], [2.5, 97.5])
    return float(low), float(high)


def _by_captions(inputs: ScoringInputs, detector: Detector) -> Sequence[Score]:
    generated = [inputs.generated.images[pair.image] for pair in inputs.paired.pairs]
    stated = {"objects_from": "captions", **inputs.caption_protocol}
    scores = object_accuracy(detector, generated, inputs.captions, protocol=stated)
    if not inputs.source_rows:
        return scores
    real = object_accuracy(detector, [inputs.real.images[row] for row in inputs.source_rows], inputs.captions)
    return [replace(score, real=of_real.value) for score, of_real in zip(scores, real, strict=True)]


def compute(inputs: ScoringInputs, detector: Detector) -> Scores:
    wanted = [object_of_folder(name) for name in inputs.generated.names]
    if any(wanted):
        by_class, by_image = object_accuracy(
            detector, inputs.generated.images, wanted, protocol={"objects_from": "folders"}
        )
    else:
        by_class, by_image = _by_captions(inputs, detector)
    suffix = "" if detector.name == "yolo" else f"_{detector.name}"
    return {f"soa_c{suffix}": by_class, f"soa_i{suffix}": by_image}
