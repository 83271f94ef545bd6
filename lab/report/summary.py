"""The main scores in words: what each means, and whether it can be set beside published figures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mirrorlab.eval.headings import MAIN, heading, preferred
from mirrorlab.eval.metric import Metric, describe

MEANINGS = {
    "fid": "The distance between the features of generated and of real images. Lower is better. Real images do not "
    "reach 0, since they are few and the splits differ.",
    "is": "How surely a classifier names each image, and how many classes it sees. Higher is better. It ignores the "
    "captions.",
    "r_precision": "The share of images whose own caption beats 99 others. Higher is better; chance is 1%. To outdo "
    "real images is to be more typical than they are.",
    "cider_d": "How well generated captions agree with the data's, with rare words counting more. Higher is better. "
    "Real is one of the data's captions against the others.",
}


@dataclass(frozen=True)
class Card:
    name: str
    title: str
    stands_for: str | None  # the standard score, where this one is on another network
    metric: Metric
    meaning: str
    comparable: str


def _comparable(key: str, name: str, protocol: Mapping[str, Any]) -> str:
    if key == "cider_d":
        return "Comparable with published CIDEr, which is 100 times this, only on the same test split."
    if name != key:
        network = "a DAMSM of their own" if key == "r_precision" else "Inception-v3"
        return f"Not comparable with published figures, which use {network}."
    count = f"{protocol['generated']:,} images" if protocol.get("generated") else "few images"
    return (
        f"On the standard network, but not comparable with published figures: they take about 30,000 images, and "
        f"this takes {count}. “mirrorlab evaluate --protocol” follows theirs."
    )


def cards(scores: Mapping[str, Mapping[str, Any]]) -> Iterator[Card]:
    for key, meaning in MEANINGS.items():
        for name in preferred(key, scores)[:1]:
            title = " ".join(filter(None, heading(name)))
            comparable = _comparable(key, name, scores[name]["protocol"])
            stands_for = None if name == key or key == "r_precision" else MAIN[key]
            yield Card(name, title, stands_for, describe(name), meaning, comparable)
