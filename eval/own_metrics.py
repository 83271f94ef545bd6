"""Users' own metrics, which enter the table beside the built-in ones."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.eval.metric import (
    CAPTIONS,
    IMAGES,
    METRICS,
    OWN,
    CaptionMetric,
    Direction,
    ImageMetric,
    Input,
    Metric,
    Role,
    by_name,
    caption_sets,
)
from mirrorlab.eval.score import Score, Scores

if TYPE_CHECKING:
    from mirrorlab.eval.captions.pairing import PairedCaptions
    from mirrorlab.eval.captions.statistics import SentenceStatistics
    from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs

Function = TypeVar("Function", bound=Callable[..., Any])
DIRECTIONS = {"higher": Direction.HIGHER, "lower": Direction.LOWER, "neither": Direction.NEITHER}
VARIANT = re.compile(
    r"_(\d+|clean|torchvision|finetuned|dinov2|resnet50|clip|siglip|vgg|detr|damsm|small_judge|(vgg_)?across)"
)
"""What a built-in metric adds to its name for a scale or a network."""
IN_PARTS = ("meteor", "oracle", "scene_graph", "spice", "interpolation_jump")
"""The built-in metrics whose parts or variants take any name that begins with theirs."""


def register_metric(
    name: str, of: Literal["images", "captions"] = "images", better: Literal["higher", "lower", "neither"] = "higher"
) -> Callable[[Function], Function]:
    """Decorates a function, whose score then stands in reports, experiments, `evaluate` and `score`.

    Of images, it takes lists of the generated PIL images, the real ones and the captions, and returns a number. Of
    captions, it takes one caption's words and a list of each reference's words; the score is its mean.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"A metric's name takes lower-case letters, digits and underscores; got {name!r}.")
    if of not in ("images", "captions"):
        raise unknown("kind of metric", of, ["images", "captions"])
    if better not in DIRECTIONS:
        raise unknown("direction", better, DIRECTIONS)
    if _is_built_in(name):
        raise InputError(f"{name!r} is built in. Give your metric another name.")

    def add(function: Function) -> Function:
        line = name, name, DIRECTIONS[better], ""
        metric: Metric = CaptionMetric(*line, CAPTIONS, partial(_of_captions, name, function), (OWN,))
        if of == "images":
            compute = partial(_of_images, name, function)
            metric = ImageMetric(*line, IMAGES, compute, Role.NONE, uses=Input.REAL | Input.CAPTIONS, default=True)
        METRICS[:] = [*(other for other in METRICS if other.key != name), metric]
        return function

    return add


def _is_built_in(name: str) -> bool:
    """Whether a built-in metric, set or score has this name. `fd_dinov2` does, and `is_blurry` does not."""
    stems = [stem for stem, metric in by_name().items() if isinstance(getattr(metric, "function", ""), str)]
    return (
        name in (*caption_sets(), OWN, *stems)
        or name.startswith(tuple(f"{stem}_" for stem in IN_PARTS))
        or any(name.startswith(stem) and VARIANT.fullmatch(name.removeprefix(stem)) for stem in stems)
    )


def _number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"The metric {name} must return one finite number, not {value!r:.40}.")
    return number


def _of_images(name: str, function: Callable[..., Any], inputs: "ScoringInputs", network: None) -> Scores:
    from mirrorlab.eval.images.pixels import as_rgb

    rows: Sequence[int] = (
        [pair.image for pair in inputs.pairing.pairs] if inputs.pairing else range(len(inputs.generated))
    )
    generated = [as_rgb(inputs.generated.images[row]) for row in rows]
    real = list(map(as_rgb, inputs.real.images)) if inputs.reference.images else []
    value = function(generated, real, inputs.captions if inputs.pairing else [])
    stated = {"variant": "the user's own", "generated": len(generated), **inputs.reference.protocol()}
    return {name: Score(_number(name, value), stated)}


def _of_captions(name: str, function: Callable[..., Any], pairs: "PairedCaptions") -> "SentenceStatistics":
    from mirrorlab.eval.captions.statistics import mean_of

    cases = zip(pairs.candidates, pairs.references, strict=True)
    values = [_number(name, function(list(words), list(map(list, references)))) for words, references in cases]
    return mean_of(values, {"variant": "the user's own"})
