"""The options of a scoring that say how data is read, and warnings for those that change nothing."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from mirrorlab.corpus.errors import InputError, log, unknown
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images.inputs.read import Inputs
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.networks.backbones import INCEPTIONS
from mirrorlab.eval.images.networks.detectors import DETECTORS
from mirrorlab.eval.images.networks.lpips import BACKBONES
from mirrorlab.eval.images.plan import JUDGED_METRICS, READ_CAPTIONS, Plan

DataOptions = ReadOptions | Mapping[str, object] | None


def as_read_options(given: DataOptions) -> ReadOptions:
    """Keys may be written with or without "data."."""
    if isinstance(given, ReadOptions):
        return given
    values = {key.removeprefix("data."): value for key, value in (given or {}).items()}
    for key in values.keys() - ReadOptions.model_fields.keys():
        raise unknown("data option", key, ReadOptions.model_fields)
    try:
        return ReadOptions.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"data.{first['loc'][0]}: {first['msg']}.") from None


@dataclass(frozen=True)
class Asked:
    """Options as the caller gave them; None where one was left out."""

    networks: Sequence[str]
    trained_with: Sequence[str]
    captions: object
    fit_on: object
    judge: object
    boxes: object
    size: int | None
    overwrite: bool


def warn_of_unused(asked: Asked, plan: Plan, inputs: Inputs, real: object) -> None:
    metrics = {metric for metric, _ in plan.steps}
    networks = {network for _, network in plan.steps}
    judged = bool(metrics & {*JUDGED_METRICS})
    no_network = "none of these metrics uses that network"
    reasons = {f"--network {name}": no_network for name in asked.networks if name not in networks}
    for name in asked.trained_with:
        if name not in networks and not (name in INCEPTIONS and networks & INCEPTIONS.keys()):
            reasons[f"--trained-with {name}"] = no_network
    if real is not None and metrics <= {"lpips", "statistics"}:
        reasons["REAL"] = "none of these metrics reads real images"
    if asked.captions is not None and not metrics & {*READ_CAPTIONS}:
        reasons["--captions"] = "none of these metrics reads captions"
    if asked.fit_on is not None and not (judged and plan.fitted):
        reasons["--fit-on"] = "it serves r_precision and vs_similarity, where they have no other judge"
    if asked.judge is not None and not judged:
        reasons["judge"] = "it serves r_precision and vs_similarity"
    if asked.boxes is not None and "scene_fid" not in metrics:
        reasons["--boxes"] = "it serves --metrics scene_fid"
    if asked.size is not None and networks <= {"", "judge", *BACKBONES, *DETECTORS}:
        reasons["--size"] = "none of these metrics has a network whose input size can be set"
    if asked.overwrite and "statistics" not in metrics:
        reasons["--overwrite"] = "only --save-statistics writes a file"
    reasons |= _unused_reading(asked, inputs, real)
    for option, reason in reasons.items():
        log.warning("%s has no effect: %s.", option, reason)


def _unused_reading(asked: Asked, inputs: Inputs, real: object) -> dict[str, str]:
    caption_file = isinstance(inputs.captions, str | os.PathLike)
    data_set = inputs.protocol and isinstance(real, str | os.PathLike) and isinstance(inputs.real, ImageSet)
    reasons = {}
    if inputs.reading.split and not caption_file:
        reasons["--split"] = "it chooses among the captions of --captions"
    if not (caption_file or data_set or isinstance(asked.fit_on, str | os.PathLike)):
        for key in sorted(inputs.reading.options.model_fields_set):
            reasons[f"data.{key}"] = "it serves --captions, --fit-on, and REAL under a --protocol"
    return reasons
