"""From what was asked for to which network serves which metric."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path

from mirrorlab.common.errors import InputError, log
from mirrorlab.eval.images.networks.backbones import (
    FINETUNED,
    NETWORKS,
    TORCHVISION,
    check_network_name,
    classifies,
    is_clip_like,
    network_suffix,
)
from mirrorlab.eval.images.networks.clip import CLIP_LIKE
from mirrorlab.eval.images.networks.detectors import DETECTORS
from mirrorlab.eval.images.networks.loader import NetworkLoader
from mirrorlab.eval.images.networks.lpips import BACKBONES
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.metric import ImageMetric, Input, Names, Role, by_name, computed_by, image_metrics

DAMSM = "damsm"
SIGLIP = "siglip"
STAND_INS = {"inception": TORCHVISION, "clip": SIGLIP, "alex": "vgg"}
Serving = Mapping[Role, Sequence[str]]
"""The names of the networks in each role."""
WeightsArgument = str | PathLike[str] | Mapping[str, str | PathLike[str]] | None
_HOW_TO_GIVE = {
    Input.STATISTICS: "It needs REAL: a folder of images, or their .npz statistics.",
    Input.REAL: "It needs REAL, a folder of images.",
    Input.CAPTIONS: "It needs the images' captions: give --captions.",
    Input.BOXES: "It needs the layouts: give `score images` --boxes with a COCO instances file.",
}


@dataclass(frozen=True)
class Request:
    """A metric on a network. The network is "" where the metric has none, or where it is yet to be chosen."""

    metric: ImageMetric
    network: str = ""


def network_names(names: Names) -> list[str]:
    """From a list, or from text with commas. A Hub name or a folder keeps its capitals."""
    parts = [name.strip() for part in ([names] if isinstance(names, str) else names or ()) for name in part.split(",")]
    found = list(dict.fromkeys(name if "/" in name else name.lower() for name in parts if name))
    for name in found:
        check_network_name(name, [*BACKBONES, *DETECTORS])
    return found


def parse_request(name: str, more_networks: Sequence[str] = ()) -> Request | None:
    """A metric's or a score's name, which may end in its network, as "fd_dinov2" does. None for any other name."""
    plain = name.replace("-", "_")
    metric = computed_by(plain)
    if not isinstance(metric, ImageMetric):
        return None
    stems = [stem for stem in by_name() if computed_by(stem) == metric]
    if plain in stems:
        return Request(metric)
    extractors = (*NETWORKS, *more_networks)
    candidates: Mapping[Role, Iterable[str]] = {
        Role.FEATURES: extractors,
        Role.CLASSIFIER: extractors,
        Role.MATCHING: extractors,
        Role.CLIP: CLIP_LIKE,
        Role.EMBEDDING: CLIP_LIKE,
        Role.PERCEPTUAL: BACKBONES,
        Role.DETECTOR: DETECTORS,
    }
    for network in candidates.get(metric.network, ()):
        suffix = network_suffix(network.removeprefix("inception-"))
        if any(plain == f"{stem}_{suffix}" for stem in stems):
            return Request(metric, network)
    return None


def default_requests(protocol: Protocol | None) -> list[Request]:
    """The metrics that a protocol lists; else the table's defaults, of which a protocol takes none that needs CLIP."""
    if protocol is not None and protocol.metrics is not None:
        return [Request(metric) for metric in image_metrics() if metric.key in protocol.metrics]
    usual = [metric for metric in image_metrics() if metric.default]
    return [Request(metric) for metric in usual if protocol is None or metric.network is not Role.CLIP]


def serving_networks(protocol: Protocol | None, named: Sequence[str], weighted: Collection[str]) -> Serving:
    """The networks that are `named`, in each role that they can fill, and the standard ones in the others.

    Giving weights for a network that stands in for a standard one chooses it too.
    """
    standard = protocol.networks if protocol else ("inception",)
    extractors = [name for name in named if name not in (*BACKBONES, *DETECTORS)]
    clip_like = [name for name in named if is_clip_like(name)]
    published = protocol is not None and protocol.dataset is not None
    if protocol and published and (others := set(extractors) - {*standard, protocol.classifier, protocol.judge}):
        raise InputError(f"The protocol {protocol.name} uses {standard[0]}, not {min(others)}.")
    serving: dict[Role, Sequence[str]] = {
        Role.NONE: [""],
        Role.FEATURES: standard,
        Role.CLASSIFIER: [protocol.classifier] if protocol and protocol.classifier else standard,
        Role.MATCHING: clip_like or [SIGLIP if protocol else "clip"],
        Role.CLIP: clip_like or ["clip"],
        Role.EMBEDDING: clip_like or [SIGLIP],
        Role.PERCEPTUAL: [name for name in (*named, *weighted) if name in BACKBONES] or ["alex"],
        Role.DETECTOR: [name for name in (*named, *weighted) if name in DETECTORS] or ["yolo"],
    }
    if protocol and protocol.judge == DAMSM:
        serving[Role.MATCHING] = [DAMSM]
    if extractors and not published:
        serving |= {Role.FEATURES: extractors, Role.CLASSIFIER: extractors}
    if FINETUNED in weighted:
        serving[Role.CLASSIFIER] = [FINETUNED]
    if published:
        return serving
    chosen = {name: other for name, other in STAND_INS.items() if other in weighted and name not in (*named, *weighted)}
    return {role: [chosen.get(name, name) for name in names] for role, names in serving.items()}


def with_stand_ins(serving: Serving, roles: Collection[Role], loader: NetworkLoader, named: Collection[str]) -> Serving:
    """A standard network that cannot be had gives way to one that the Hub has. Its scores bear that one's name."""

    @cache
    def or_stand_in(name: str) -> str:
        if name not in STAND_INS or name in (*named, *loader.weights) or loader.has(name):
            return name
        if not loader.has(STAND_INS[name]):
            return name
        log.warning("%s stands in for %s, under its own name. %s", STAND_INS[name], name, loader.why_not(name))
        return STAND_INS[name]

    return {role: [*map(or_stand_in, names)] if role in roles else names for role, names in serving.items()}


def open_roles(requests: Iterable[Request]) -> set[Role]:
    """Those for which a network is yet to be chosen."""
    return {request.metric.network for request in requests if not request.network}


def with_networks(requests: Iterable[Request], serving: Serving, usual: bool = False) -> list[Request]:
    """A request without a network becomes one for each network in its metric's role.

    Of the `usual` metrics, which nobody named, those are left out that tell nothing on a network.
    """
    served = []
    for request in requests:
        networks = [request.network] if request.network else serving[request.metric.network]
        if request.metric.network is Role.CLASSIFIER and (usual or any(map(classifies, networks))):
            networks = [name for name in networks if classifies(name)]
        if request.metric.key == "precision_recall" and usual:  # its recall is 0 for any generator of ours
            networks = [name for name in networks if name != "dinov2"]
        served += [Request(request.metric, network) for network in networks]
    return list(dict.fromkeys(served))


def weights_by_network(weights: WeightsArgument, used: Sequence[str], named: Sequence[str]) -> dict[str, str | Path]:
    """Weights given without a name go to the first network that was named, or else to the first that is used."""
    if weights is None:
        return {}
    given = weights if isinstance(weights, Mapping) else {"": weights}
    files: dict[str, str | Path] = {name: file if isinstance(file, str) else Path(file) for name, file in given.items()}
    if "" in files:
        if not used:
            raise InputError("These metrics use no network, so they take no weights.")
        first = next((name for name in named if name in used), used[0])
        if first in files:
            raise InputError(f"Two weights are given for {first}. Name each one's network: --weights NETWORK=FILE.")
        files[first] = files.pop("")
    return files


def why_impossible(metric: ImageMetric, given: Input, generated_images: bool = True) -> InputError | None:
    if not generated_images and Input.STATISTICS not in metric.needs:
        return InputError("Statistics give only the Fréchet distance; this needs the generated images.")
    return next((InputError(_HOW_TO_GIVE[lacking]) for lacking in metric.needs & ~given), None)
