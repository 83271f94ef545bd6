"""A number together with how it was measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Score:
    """`interval` is a 95% interval; `real` is what real images, or people's captions, get by the same protocol.

    Some means over prompts also give the value of `each` prompt, by which two scores can be paired.
    """

    value: float
    protocol: Mapping[str, Any]
    interval: tuple[float, float] | None = None
    real: float | None = None
    each: Sequence[float] | None = field(default=None, compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"value": float(self.value), "protocol": dict(self.protocol)}
        if self.interval is not None:
            entry["interval"] = [float(bound) for bound in self.interval]
        if self.real is not None:
            entry["real"] = float(self.real)
        return entry


Scores = dict[str, Score]


def scores_to_json(scores: Mapping[str, Score]) -> dict[str, Any]:
    return {"scores": {name: score.to_json() for name, score in scores.items()}}


def real_label(protocol: Mapping[str, Any]) -> str:
    """What a score's `real` value is of. Training images do not follow the test captions, so theirs is no floor."""
    return "training images" if "real_value" in protocol else "real"


def stating(scores: Mapping[str, Score], entries: Mapping[str, Any]) -> dict[str, Score]:
    return {name: replace(score, protocol={**score.protocol, **entries}) for name, score in scores.items()}
