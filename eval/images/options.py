"""The options of a scoring that say how data is read, and warnings for those that change nothing."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from mirrorlab.common.errors import InputError, log, unknown
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.pairing import CaptionFileOptions
from mirrorlab.eval.images.inputs.read import LocatedInputs
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.networks.backbones import network_family
from mirrorlab.eval.images.networks.detectors import DETECTORS
from mirrorlab.eval.images.networks.lpips import BACKBONES
from mirrorlab.eval.images.selection import Request, WeightsArgument
from mirrorlab.eval.metric import Input, Role, image_metrics

GIVEN_JUDGE = "judge"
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


def as_reading(given: DataOptions, split: str | None, pair_by: str | None) -> CaptionFileOptions:
    """`data.KEY` applies to every input, and `captions.KEY`, `fit_on.KEY` or `real.KEY` to one."""
    if not isinstance(given, Mapping):
        return CaptionFileOptions(as_read_options(given), split, pair_by)
    values: dict[str, dict[str, object]] = {"data": {}, "captions": {}, "fit_on": {}, "real": {}}
    for key, value in given.items():
        prefix, _, field = key.partition(".")
        if prefix in values:
            values[prefix][field] = value
        else:
            values["data"][key] = value
    own = {prefix: as_read_options(options) for prefix, options in values.items()}
    return CaptionFileOptions(own.pop("data"), split, pair_by, own)


@dataclass(frozen=True)
class UserOptions:
    """Options as the caller gave them; None where one was left out."""

    networks: Sequence[str]
    trained_with: Sequence[str]
    real: object
    captions: object
    fit_on: object
    judge: FeatureExtractor | None
    boxes: object
    size: int | None
    weights: WeightsArgument
    device: str | None
    save_statistics: object
    overwrite: bool


def fits_a_judge(inputs: LocatedInputs) -> bool:
    return bool(inputs.training) and (inputs.protocol is None or inputs.protocol.judge in (None, "fitted"))


def warn_of_unused(
    asked: UserOptions, requests: Sequence[Request], networks: Collection[str], inputs: LocatedInputs
) -> None:
    """`networks` are all that will be loaded."""

    def read(wanted: Input) -> bool:
        return any(request.metric.reads(wanted) for request in requests)

    matching = any(request.metric.network is Role.MATCHING for request in requests)
    matching_keys = " and ".join(metric.key for metric in image_metrics() if metric.network is Role.MATCHING)
    no_network = "none of these metrics uses that network"
    reasons = {f"--network {name}": no_network for name in asked.networks if name not in networks}
    for name in asked.trained_with:
        if network_family(name) not in map(network_family, networks):
            reasons[f"--trained-with {name}"] = no_network
    if asked.real is not None and not read(Input.REAL | Input.STATISTICS):
        reasons["REAL"] = "none of these metrics reads real images"
    if asked.captions is not None and not read(Input.CAPTIONS):
        reasons["--captions"] = "none of these metrics reads captions"
    if asked.fit_on is not None and not (matching and asked.judge is None and fits_a_judge(inputs)):
        reasons["--fit-on"] = f"it serves {matching_keys}, where they have no other judge"
    if asked.judge is not None and not matching:
        reasons["judge"] = f"it serves {matching_keys}"
    if asked.boxes is not None and not read(Input.BOXES):
        users = ",".join(metric.key for metric in image_metrics() if metric.reads(Input.BOXES))
        reasons["--boxes"] = f"it serves --metrics {users}"
    if asked.size is not None and set(networks) <= {GIVEN_JUDGE, *BACKBONES, *DETECTORS}:
        reasons["--size"] = "none of these metrics has a network whose input size can be set"
    if asked.overwrite and asked.save_statistics is None:
        reasons["--overwrite"] = "only --save-statistics writes a file"
    reasons |= _unused_reading(asked, inputs)
    for option, reason in reasons.items():
        log.warning("%s has no effect: %s.", option, reason)


def _unused_reading(asked: UserOptions, inputs: LocatedInputs) -> dict[str, str]:
    caption_file = isinstance(inputs.captions, str | os.PathLike)
    data_set = inputs.protocol and isinstance(asked.real, str | os.PathLike) and isinstance(inputs.real, ImageSet)
    reasons = {}
    if inputs.reading.split and not caption_file:
        reasons["--split"] = "it chooses among the captions of --captions"
    if not (caption_file or data_set or isinstance(asked.fit_on, str | os.PathLike)):
        for key in sorted(inputs.reading.options.model_fields_set):
            reasons[f"data.{key}"] = "it serves --captions, --fit-on, and REAL under a --protocol"
    return reasons
