"""Which networks judge a run's images. What cannot be had is named at once, and a stand-in bears its own name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image
from torch import Tensor

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.errors import InputError, log, unknown
from mirrorlab.corpus.io.images import square
from mirrorlab.eval.images import FeatureExtractor, WeightsUnavailable, load_network
from mirrorlab.eval.images.networks.fitted_judge import SentenceEncoder, load_sentence_encoder
from mirrorlab.eval.images.plan import FINETUNED
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.evaluation.small_judge import small_judge
from mirrorlab.pipeline import Pipeline
from mirrorlab.runs.data import Data

SMALL_INPUT = {"dinov2": 112, "resnet50": 128}
"""Enlarging images of at most 64 px any further adds cost and no detail."""


@dataclass(frozen=True)
class MetricNetworks:
    distances: Sequence[FeatureExtractor]  # for FID, KID, precision and recall
    classifier: FeatureExtractor | None  # for the Inception Score
    matcher: FeatureExtractor | None  # for R-precision: reads captions itself, or is fitted to `sentences`
    sentences: SentenceEncoder | None = None
    sentences_in_training: bool = False

    @property
    def networks(self) -> list[FeatureExtractor]:
        every = [*self.distances, self.classifier, self.matcher]
        return list({network.name: network for network in every if network}.values())


def damsm_judge(pipeline: Pipeline) -> FeatureExtractor:
    """The run's own encoders, as published protocols use them."""
    part = pipeline.components.trained
    size = pipeline.settings.size

    def prepare(image: Image.Image) -> Tensor:
        return to_tensor(square(image, size)[None], pipeline.device)[0]

    def forward(images: Tensor) -> tuple[Tensor, None]:
        return part("damsm").to_whole(part("trunk")(images).pooled), None

    def texts(captions: list[str]) -> Tensor:
        return part("text_encoder")(pipeline.text(pipeline.clean_prompts(captions, warn=False))).sentence

    for name in ("text_encoder", "trunk", "damsm"):  # loaded now: weights made in inference mode cannot be filled
        part(name)
    protocol = {"network": "the run's own DAMSM", "trunk": pipeline.settings.trunk.name, "judge_in_training": True}
    return FeatureExtractor("damsm", protocol, prepare, forward, pipeline.device, cpu_batch=32, texts=texts)


def _served_training(pipeline: Pipeline, name: str) -> bool:
    """Whether the run has a pretrained network of this architecture, whatever its weights."""
    family = name.split("/")[-1].split("-")[0].lower()
    settings = pipeline.settings
    return family in f"{settings.trunk.name} {settings.text.model if settings.text.encoder == 'bert' else ''}".lower()


def _load(pipeline: Pipeline, name: str, protocol: Protocol, weights: Mapping[str, Path]) -> FeatureExtractor | None:
    size = SMALL_INPUT.get(name) if protocol.size is None and pipeline.settings.size <= 64 else None
    try:
        if name == FINETUNED and name not in weights:
            raise WeightsUnavailable(f"Give an Inception-v3 fine-tuned on these classes as --weights {name}=FILE.")
        network = load_network(name, weights=weights.get(name), size=size, device=pipeline.device)
    except WeightsUnavailable as error:
        log.warning("No scores by %s. %s", name, error)
        return None
    return replace(network, protocol={**network.protocol, "judge_in_training": _served_training(pipeline, name)})


def load_metric_networks(
    pipeline: Pipeline, data: Data, protocol: Protocol, weights: Mapping[str, Path], quiet: bool
) -> MetricNetworks:
    """A published protocol gets its own networks or none. Ours falls back: to ResNet-50, then to the small judge."""
    names = list(dict.fromkeys(filter(None, (*protocol.networks, protocol.classifier))))
    for name in weights.keys() - {*names, "resnet50"}:
        raise unknown(f"network for the protocol {protocol.name}:", name, names)
    ours = protocol.dataset is None
    if ours and pipeline.settings.report.judges == "small" and not weights:
        names = []
    loaded = {name: _load(pipeline, name, protocol, weights) for name in names}
    distances = [network for name in protocol.networks if (network := loaded.get(name))]
    classifier = loaded.get(protocol.classifier or "")
    if not ours:
        if not (distances or classifier or protocol.judge):
            raise InputError(f"No network of the protocol {protocol.name} can be had, so nothing can be scored.")
        return MetricNetworks(distances, classifier, None)
    if distances and not classifier:
        classifier = _load(pipeline, "resnet50", protocol, weights)
    if loaded.get("dinov2"):
        try:
            sentences = load_sentence_encoder(pipeline.device)
        except WeightsUnavailable as error:
            log.warning("No judge can be fitted on DINOv2. %s", error)
        else:
            return MetricNetworks(
                distances, classifier, loaded["dinov2"], sentences, _served_training(pipeline, "minilm")
            )
    small = small_judge(data, quiet)
    return MetricNetworks(distances or [small], classifier or small, small)
