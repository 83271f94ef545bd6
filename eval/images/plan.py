"""From what was asked for to which network serves which metric, with which weights."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.eval.images.networks.backbones import INCEPTIONS, NETWORKS, score_name
from mirrorlab.eval.images.networks.detectors import DETECTORS
from mirrorlab.eval.images.networks.lpips import BACKBONES
from mirrorlab.eval.images.protocols import Protocol

FEATURE_METRICS = ("fid", "kid", "precision_recall", "gan_train", "scene_fid")
JUDGED_METRICS = ("r_precision", "vs_similarity")
METRICS = ("is", *FEATURE_METRICS, "swd", "lpips", *JUDGED_METRICS, "clip_score", "soa")
NEED_REAL_IMAGES = ("kid", "precision_recall", "gan_train", "scene_fid", "swd")
NEED_CAPTIONS = (*JUDGED_METRICS, "clip_score")
READ_CAPTIONS = (*NEED_CAPTIONS, "soa", "lpips", "scene_fid")
ALIASES = {
    **{"fd": "fid", "isc": "is", "vs": "vs_similarity", "clipscore": "clip_score", "scenefid": "scene_fid"},
    **dict.fromkeys(("precision", "recall", "prc"), "precision_recall"),
    **dict.fromkeys(("gan_base", "gan_test"), "gan_train"),
    **dict.fromkeys(("soa_c", "soa_i"), "soa"),
    "lpips_diversity": "lpips",
}
FINETUNED = "inception-finetuned"
Names = str | Iterable[str] | None
WeightsArgument = str | os.PathLike[str] | Mapping[str, str | Path] | None


@dataclass(frozen=True)
class Plan:
    """`steps` pairs each metric with its network, or "" for none. `fitted`: whether the judge is to be fitted."""

    steps: Sequence[tuple[str, str]]
    weights: Mapping[str, str | Path]
    fitted: bool


@dataclass(frozen=True)
class Given:
    """What the caller supplied. `statistics_file` is where to save them."""

    generated_images: bool
    real_pictures: bool
    reference: bool
    captions: bool
    training_pairs: bool
    judge: bool
    statistics_file: bool


def listed(names: Names) -> list[str]:
    """Names from a list, or from text with commas."""
    parts = [names] if isinstance(names, str) else list(names or ())
    return list(dict.fromkeys(name.strip().lower() for part in parts for name in part.split(",") if name.strip()))


def check_names(networks: Iterable[str]) -> None:
    known = (*NETWORKS, *BACKBONES, *DETECTORS)
    for name in networks:
        if name not in known and not name.startswith("timm/"):
            raise unknown("network", name, [*known, "timm/MODEL"])


def make_plan(metrics: Names, networks: Names, weights: WeightsArgument, protocol: Protocol | None, has: Given) -> Plan:
    named = listed(networks)
    check_names(named)
    features = [name for name in named if name not in (*BACKBONES, *DETECTORS)]
    if protocol is not None and protocol.dataset and (others := set(features) - {*protocol.networks}):
        raise InputError(f"The protocol {protocol.name} uses {protocol.networks[0]}, not {min(others)}.")
    chosen = features if features and not (protocol and protocol.dataset) else []
    features = chosen or list(protocol.networks if protocol else ["inception"])
    fitted = has.training_pairs and not has.judge and not (protocol and protocol.judge == "damsm")
    classifiers = [protocol.classifier] if protocol and protocol.classifier and not chosen else features
    if isinstance(weights, Mapping) and FINETUNED in weights:
        classifiers = [FINETUNED]
    served: dict[str, Sequence[str]] = {
        **dict.fromkeys(FEATURE_METRICS, features),
        **dict.fromkeys(JUDGED_METRICS, (_judge(features, protocol, fitted, has.judge),)),
        "is": classifiers,
        "swd": [""],
        "lpips": [name for name in named if name in BACKBONES] or ["alex"],
        "clip_score": ["clip"],
        "soa": [name for name in named if name in DETECTORS] or ["yolo"],
    }
    wanted = [_metric(name) for name in listed(metrics)]
    steps = [(metric, network) for metric, own in wanted for network in ([own] if own else served[metric])]
    if not wanted:
        steps = [(metric, network) for metric in _defaults(protocol, has) for network in served[metric]]
    if not wanted or len(classifiers) > 1:  # networks without classes have no Inception Score
        steps = [step for step in steps if step not in (("is", "dinov2"), ("is", "clip"))]
    steps = list(dict.fromkeys([("statistics", features[0]), *steps] if has.statistics_file else steps))
    used = list(dict.fromkeys(network for _, network in steps if network))
    return Plan(steps, _assign(weights, used, named) if steps else {}, fitted)


def _judge(features: Sequence[str], protocol: Protocol | None, fitted: bool, given: bool) -> str:
    if given:
        return "judge"
    if protocol is not None and protocol.judge == "damsm":
        return "damsm"
    return next((name for name in features if name not in INCEPTIONS), "dinov2") if fitted else "clip"


def _metric(name: str) -> tuple[str, str | None]:
    """A metric, and its network where the name holds one, as in "fd_dinov2"."""
    plain = name.replace("-", "_")
    if ALIASES.get(plain, plain) in METRICS:
        return ALIASES.get(plain, plain), None
    spelt = {
        **{
            score_name(m, n): (ALIASES.get(m, m), n)
            for m in ("fid", "is", "kid", "precision", "recall")
            for n in NETWORKS
        },
        **{f"{metric}_detr": ("soa", "detr") for metric in ("soa", "soa_c", "soa_i")},
        "lpips_vgg": ("lpips", "vgg"),
    }
    if plain not in spelt:
        raise unknown("metric", name, METRICS)
    return spelt[plain]


def _defaults(protocol: Protocol | None, has: Given) -> list[str]:
    possible = {
        "fid": has.reference,
        "is": has.generated_images and (has.reference or not has.statistics_file),
        **dict.fromkeys(("kid", "precision_recall"), has.generated_images and has.real_pictures),
        **dict.fromkeys((*JUDGED_METRICS, "clip_score"), has.generated_images and has.captions),
    }
    return [metric for metric in (protocol.metrics if protocol else possible) if possible[metric]]


def _assign(weights: WeightsArgument, used: Sequence[str], named: Sequence[str]) -> dict[str, str | Path]:
    """Weights given without a name go to the first network that was named, or else to the first that is used."""
    if weights is None:
        return {}
    given: dict[str, str | Path] = {**weights} if isinstance(weights, Mapping) else {"": os.fspath(weights)}
    if "" in given:
        if not used:
            raise InputError("These metrics use no network, so they take no weights.")
        first = next((name for name in named if name in used), used[0])
        if first in given:
            raise InputError(f"Two weights are given for {first}. Name each one's network: --weights NETWORK=FILE.")
        given[first] = given.pop("")
    if idle := [name for name in given if name not in used]:
        raise InputError(f"Weights are given for {idle[0]}, but these metrics use {', '.join(used) or 'no network'}.")
    return given
