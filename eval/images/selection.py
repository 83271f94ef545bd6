"""From what was asked for to which network serves which metric."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.eval.images.networks.backbones import NETWORKS, network_suffix
from mirrorlab.eval.images.networks.detectors import DETECTORS
from mirrorlab.eval.images.networks.lpips import BACKBONES
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.metric import ImageMetric, Input, Role, by_name, computed_by, image_metrics

DAMSM = "damsm"
KNOWN_NETWORKS = (*NETWORKS, *BACKBONES, *DETECTORS)
Serving = Mapping[Role, Sequence[str]]
"""The names of the networks in each role."""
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


def check_network_names(networks: Iterable[str]) -> None:
    for name in networks:
        if name not in KNOWN_NETWORKS and not name.startswith("timm/"):
            raise unknown("network", name, [*KNOWN_NETWORKS, "timm/MODEL"])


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


def standard_networks(protocol: Protocol | None, named: Collection[str]) -> dict[Role, Sequence[str]]:
    """For every role but matching. LPIPS' network and the detector are taken from those `named`, if any is."""
    features = protocol.networks if protocol else ("inception",)
    return {
        Role.NONE: [""],
        Role.FEATURES: features,
        Role.CLASSIFIER: [protocol.classifier] if protocol and protocol.classifier else features,
        Role.CLIP: ["clip"],
        Role.PERCEPTUAL: [name for name in named if name in BACKBONES] or ["alex"],
        Role.DETECTOR: [name for name in named if name in DETECTORS] or ["yolo"],
    }


def with_networks(requests: Iterable[Request], serving: Serving) -> list[Request]:
    """A request without a network becomes one for each network in its metric's role."""
    served = []
    for request in requests:
        networks = [request.network] if request.network else serving[request.metric.network]
        served += [Request(request.metric, network) for network in networks]
    return list(dict.fromkeys(served))


def why_impossible(metric: ImageMetric, given: Input, generated_images: bool = True) -> InputError | None:
    if not generated_images and Input.STATISTICS not in metric.needs:
        return InputError("Statistics give only the Fréchet distance; this needs the generated images.")
    return next((InputError(_HOW_TO_GIVE[lacking]) for lacking in metric.needs & ~given), None)
