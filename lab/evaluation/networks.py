"""Which networks judge a run's pictures. What cannot be had is named at once, and a stand-in bears its own name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image
from torch import Tensor

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.errors import InputError, log, unknown
from mirrorlab.corpus.io.images import square
from mirrorlab.eval.images import Network, WeightsUnavailable, load_network
from mirrorlab.eval.images.networks.fitted_judge import SentenceEncoder, load_sentence_encoder
from mirrorlab.eval.images.plan import FINETUNED
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.evaluation.small_judge import small_judge
from mirrorlab.pipeline import Engine
from mirrorlab.runs.data import Data

SMALL_INPUT = {"dinov2": 112, "resnet50": 128}
"""Enlarging pictures of at most 64 px any further adds cost and no detail."""


@dataclass(frozen=True)
class Panel:
    distances: Sequence[Network]  # for FID, KID, precision and recall
    classifier: Network | None  # for the Inception Score
    matcher: Network | None  # for R-precision: reads captions itself, or is fitted to `sentences`
    sentences: SentenceEncoder | None = None
    sentences_in_training: bool = False

    @property
    def networks(self) -> list[Network]:
        every = [*self.distances, self.classifier, self.matcher]
        return list({network.name: network for network in every if network}.values())


def damsm_judge(engine: Engine) -> Network:
    """The run's own encoders, as published protocols use them."""
    part, size = engine.components.trained, engine.settings.size

    def prepare(picture: Image.Image) -> Tensor:
        return to_tensor(square(picture, size)[None], engine.device)[0]

    def forward(pictures: Tensor) -> tuple[Tensor, None]:
        return part("damsm").to_whole(part("trunk")(pictures).pooled), None

    def texts(captions: list[str]) -> Tensor:
        return part("text_encoder")(engine.text(engine.understood(captions, warn=False))).sentence

    for name in ("text_encoder", "trunk", "damsm"):  # loaded now: weights made in inference mode cannot be filled
        part(name)
    protocol = {"network": "the run's own DAMSM", "trunk": engine.settings.trunk.name, "judge_in_training": True}
    return Network("damsm", protocol, prepare, forward, engine.device, cpu_batch=32, texts=texts)


def _served_training(engine: Engine, name: str) -> bool:
    """Whether the run has a pretrained network of this architecture, whatever its weights."""
    family = name.split("/")[-1].split("-")[0].lower()
    settings = engine.settings
    return family in f"{settings.trunk.name} {settings.text.model if settings.text.encoder == 'bert' else ''}".lower()


def _load(engine: Engine, name: str, protocol: Protocol, weights: Mapping[str, Path]) -> Network | None:
    size = SMALL_INPUT.get(name) if protocol.size is None and engine.settings.size <= 64 else None
    try:
        if name == FINETUNED and name not in weights:
            raise WeightsUnavailable(f"Give an Inception-v3 fine-tuned on these classes as --weights {name}=FILE.")
        network = load_network(name, weights=weights.get(name), size=size, device=engine.device)
    except WeightsUnavailable as error:
        log.warning("No scores by %s. %s", name, error)
        return None
    return replace(network, protocol={**network.protocol, "judge_in_training": _served_training(engine, name)})


def convene(engine: Engine, data: Data, protocol: Protocol, weights: Mapping[str, Path], quiet: bool) -> Panel:
    """A published protocol gets its own networks or none. Ours falls back: to ResNet-50, then to the small judge."""
    names = list(dict.fromkeys(filter(None, (*protocol.networks, protocol.classifier))))
    for name in weights.keys() - {*names, "resnet50"}:
        raise unknown(f"network for the protocol {protocol.name}:", name, names)
    ours = protocol.dataset is None
    if ours and engine.settings.report.judges == "small" and not weights:
        names = []
    loaded = {name: _load(engine, name, protocol, weights) for name in names}
    distances = [network for name in protocol.networks if (network := loaded.get(name))]
    classifier = loaded.get(protocol.classifier or "")
    if not ours:
        if not (distances or classifier or protocol.judge):
            raise InputError(f"No network of the protocol {protocol.name} can be had, so nothing can be scored.")
        return Panel(distances, classifier, None)
    if distances and not classifier:
        classifier = _load(engine, "resnet50", protocol, weights)
    if loaded.get("dinov2"):
        try:
            sentences = load_sentence_encoder(engine.device)
        except WeightsUnavailable as error:
            log.warning("No judge can be fitted on DINOv2. %s", error)
        else:
            return Panel(distances, classifier, loaded["dinov2"], sentences, _served_training(engine, "minilm"))
    small = small_judge(data, quiet)
    return Panel(distances or [small], classifier or small, small)
