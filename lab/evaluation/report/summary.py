"""The main scores in words: a verdict, what each score means, and whether it can be set beside published figures."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mirrorlab.eval.headings import MAIN, heading, preferred
from mirrorlab.eval.metric import Metric, describe

Saved = Mapping[str, Mapping[str, Any]]
"""Scores by name, as report.json holds them."""

MEANINGS = {
    "oracle_objects": "The share of images that show just the objects that their caption names. The oracle reads the "
    "pixels exactly, so this score counts most on the scenes.",
    "oracle_caption_objects": "The share of generated captions that name every object of their scene, and no other.",
    "fid": "The distance between the features of generated and of test images. Lower is better. Training images do not "
    "follow the test captions, so their score is a point of comparison and no floor: a poor generator can beat it.",
    "is": "How surely a classifier names each image, and how many classes it sees. It ignores the captions, and a "
    "value above the real one is no sign of better images.",
    "r_precision": "The share of images whose own caption beats 99 others. Higher is better; chance is 1%. To outdo "
    "real images is to be more typical than they are.",
    "cider_d": "How well generated captions agree with the data's, with rare words counting more. Higher is better. "
    "Real is one of the data's captions against the others.",
}
EXPECTED = {"fid": "generator", "is": "generator", "r_precision": "generator", "cider_d": "captioner"}
CHANCE = 1.0
GRADES = ((0.85, "well"), (0.5, "in part"), (0.0, "poorly"))  # by the share of real images' score


@dataclass(frozen=True)
class Card:
    name: str | None  # None for a score that is missing
    title: str
    stands_for: str | None  # the standard score, where this one is on another network
    metric: Metric
    meaning: str
    comparable: str  # or why the score is missing


def _leading(key: str, scores: Saved) -> str | None:
    """The score on the most telling network, among those that took no part in training if there are any."""
    if key.startswith("oracle"):
        return key if key in scores else None
    names = preferred(key, scores)
    return min(names, key=lambda name: bool(scores[name]["protocol"].get("judge_in_training")), default=None)


def _comparable(key: str, name: str, protocol: Mapping[str, Any]) -> str:
    if key.startswith("oracle"):
        return "It exists only for the built-in scenes."
    if key == "cider_d":
        return "Comparable with published CIDEr, which is 100 times this, only on the same test split."
    if name not in (key, f"{key}_torchvision"):
        network = "a DAMSM of their own" if key == "r_precision" else "Inception-v3"
        return f"Not comparable with published figures, which use {network}."
    count = f"{protocol['generated']:,} images" if protocol.get("generated") else "few images"
    network = "the standard network" if name == key else "torchvision's Inception-v3"
    return (
        f"On {network}, but not comparable with published figures: they take about 30,000 images, and this takes "
        f"{count}. “mirrorlab evaluate --protocol” follows theirs."
    )


def cards(scores: Saved, missing: Mapping[str, str]) -> Iterator[Card]:
    """`missing` gives the reason for each main score that the run should have and lacks."""
    for key, meaning in MEANINGS.items():
        if name := _leading(key, scores):
            title = describe(name).heading if key.startswith("oracle") else " ".join(filter(None, heading(name)))
            stands_for = MAIN[key] if key in ("fid", "is") and name not in (key, f"{key}_torchvision") else None
            comparable = _comparable(key, name, scores[name]["protocol"])
            yield Card(name, title, stands_for, describe(name), meaning, comparable)
        elif key in missing:
            yield Card(None, MAIN[key], None, describe(key), meaning, missing[key])


def lacking(scores: Saved, parts: Collection[str]) -> list[str]:
    """The main scores that a run with these parts should have, and does not."""
    return [key for key, part in EXPECTED.items() if part in parts and not _leading(key, scores)]


def verdict(scores: Saved) -> list[str]:
    """A sentence on each thing that the scores can tell."""
    found = (_on_scenes(scores), _on_faithfulness(scores), _on_likeness(scores), _on_captions(scores))
    return [sentence for sentence in found if sentence]


def _grade(share: float) -> str:
    return next(word for least, word in GRADES if max(share, 0) >= least)


def _on_scenes(scores: Saved) -> str | None:
    if not (score := scores.get("oracle_objects")):
        return None
    grade = _grade(score["value"] / 100)
    return f"The generator follows its captions {grade}: {score['value']:.0f}% of its images are right."


def _on_faithfulness(scores: Saved) -> str | None:
    if "oracle_objects" in scores or not (name := _leading("r_precision", scores)) or "real" not in scores[name]:
        return None
    score = scores[name]
    figures = f"R-precision is {score['value']:.1f}%, against {score['real']:.1f}% for real images and 1% by chance"
    if score["protocol"].get("judge_in_training"):
        return f"No independent judge says how well the generator follows its captions. By its own, {figures}."
    if score["real"] < 5 * CHANCE:
        return f"The judge hardly matches even real images with these captions, so it gives no verdict: {figures}."
    if score.get("interval", [0])[0] <= CHANCE:
        return f"The generator is not shown to follow its captions: {figures}."
    grade = _grade((score["value"] - CHANCE) / (score["real"] - CHANCE))
    return f"The generator follows its captions {grade}: {figures}."


def _on_likeness(scores: Saved) -> str | None:
    """By CMMD. From few images, FID is mostly bias, and puts noise near photographs."""
    if not (name := _leading("cmmd", scores)) or "real" not in scores[name]:
        return None
    ours, theirs = scores[name]["value"], scores[name]["real"]
    return f"Its images lie at a CMMD of {ours:.2f} from the test images, and training images at {theirs:.2f}."


def _on_captions(scores: Saved) -> str | None:
    if score := scores.get("oracle_caption_objects"):
        grade = _grade(score["value"] / 100)
        return f"The captioner describes the scenes {grade}: {score['value']:.0f}% of its captions are right."
    if (score := scores.get("cider_d")) and score.get("real"):
        return f"The captioner reaches {score['value'] / score['real']:.0%} of the CIDEr-D of the data's own captions."
    return None
