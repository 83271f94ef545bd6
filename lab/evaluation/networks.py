"""Which networks score a run's images. What cannot be had is named at once, and a stand-in bears its own name."""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from PIL import Image
from torch import Tensor

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.errors import log, unknown
from mirrorlab.corpus.io.files import key_of
from mirrorlab.corpus.io.images import square
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.networks.loader import NetworkLoader
from mirrorlab.eval.images.networks.weights import WeightsUnavailable
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.images.scorer import ImageScorer
from mirrorlab.eval.images.selection import (
    DAMSM,
    KNOWN_NETWORKS,
    Request,
    Serving,
    default_requests,
    standard_networks,
    with_networks,
)
from mirrorlab.eval.metric import OWN_DAMSM, Role
from mirrorlab.evaluation.small_judge import NAME as SMALL_JUDGE
from mirrorlab.evaluation.small_judge import small_judge
from mirrorlab.pipeline import Pipeline
from mirrorlab.runs.data import Data
from mirrorlab.training.checkpoints import digest

SPARE_CLASSIFIER = "resnet50"
FITTED_ON = "dinov2"


def under_protocol(pipeline: Pipeline, protocol: Protocol) -> Pipeline:
    """The same networks, reading as many words of a caption as the protocol says."""
    changed = copy.copy(pipeline)
    changed.max_words = protocol.caption_words or pipeline.max_words
    return changed


def damsm_network(pipeline: Pipeline) -> FeatureExtractor:
    """The run's own encoders, as published protocols use them."""
    part = pipeline.components.trained
    size = pipeline.settings.size

    def prepare(image: Image.Image) -> Tensor:
        return to_tensor(square(image, size)[None], pipeline.device)[0]

    def forward(images: Tensor) -> tuple[Tensor, None]:
        return part("damsm").to_whole(part("trunk")(images).pooled), None

    def texts(captions: list[str]) -> Tensor:
        return part("text_encoder")(pipeline.text(pipeline.clean_prompts(captions, warn=False))).sentence

    weights = key_of([digest(part(name).state_dict()) for name in ("text_encoder", "trunk", "damsm")])
    protocol = {
        "network": OWN_DAMSM,
        "trunk": pipeline.settings.trunk.name,
        "weights": weights,
        "judge_in_training": True,
    }
    return FeatureExtractor(
        DAMSM, protocol, prepare, forward, pipeline.device, cpu_batch=32, texts=texts, cacheable=False
    )


def _served_training(pipeline: Pipeline, name: str) -> bool:
    """Whether the run has a pretrained network of this architecture, whatever its weights."""
    family = name.split("/")[-1].split("-")[0].lower()
    settings = pipeline.settings
    return family in f"{settings.trunk.name} {settings.text.model if settings.text.encoder == 'bert' else ''}".lower()


def _with_fallbacks(serving: Serving, roles: Collection[Role], loader: NetworkLoader, pretrained: bool) -> Serving:
    """For our protocol: ResNet-50 stands in for a missing classifier, and the small judge where nothing can be had."""

    @cache
    def available(name: str) -> bool:
        try:
            return pretrained and loader.get(name) is not None
        except WeightsUnavailable as error:
            log.warning("No scores by %s. %s", name, error)
            return False

    def can_fit() -> bool:
        try:
            return available(FITTED_ON) and loader.sentence_encoder is not None
        except WeightsUnavailable as error:
            log.warning("No judge can be fitted on DINOv2. %s", error)
            return False

    def features() -> list[str]:
        return [name for name in serving[Role.FEATURES] if available(name)]

    def classifiers() -> list[str]:
        if standard := [name for name in serving[Role.CLASSIFIER] if available(name)]:
            return standard
        if features() and available(SPARE_CLASSIFIER):
            return [SPARE_CLASSIFIER]
        return [] if can_fit() else [SMALL_JUDGE]

    choices = {
        Role.FEATURES: lambda: features() or [SMALL_JUDGE],
        Role.CLASSIFIER: classifiers,
        Role.MATCHING: lambda: [FITTED_ON if can_fit() else SMALL_JUDGE],
    }
    return {**serving, **{role: choose() for role, choose in choices.items() if role in roles}}


def network_for_distances(scorer: ImageScorer, pipeline: Pipeline) -> FeatureExtractor:
    """Between single images: DINOv2, or else the small judge, whichever scores are asked for."""
    pretrained = pipeline.settings.report.judges != "small" or FITTED_ON in {task.network for task in scorer.tasks}
    name = FITTED_ON if pretrained else SMALL_JUDGE
    try:
        network = scorer.networks.get(name)
    except WeightsUnavailable:
        network = scorer.networks.get(SMALL_JUDGE)
    assert isinstance(network, FeatureExtractor)
    return network


def image_scorer(
    pipeline: Pipeline,
    data: Data,
    protocol: Protocol,
    quiet: bool,
    requests: Sequence[Request] | None = None,
    weights: Mapping[str, Path] | None = None,
    coming: Collection[str] = (),
) -> ImageScorer:
    """The scorer of a run's images, with its networks loaded. A published protocol gets its own networks or none.

    Without `requests`, the protocol's metrics are taken. `coming` names the components that are yet to be trained.
    """
    weights = weights or {}
    for name in sorted(weights.keys() - set(KNOWN_NETWORKS)):
        raise unknown("network", name, KNOWN_NETWORKS)
    requests = default_requests(protocol) if requests is None else requests
    run = pipeline.components.run

    def own_damsm() -> FeatureExtractor:
        if not run.holds(DAMSM):
            raise WeightsUnavailable("This run has no DAMSM.")
        return damsm_network(under_protocol(pipeline, protocol))

    own = {SMALL_JUDGE: lambda: small_judge(data, quiet), DAMSM: own_damsm}
    loader = NetworkLoader(
        pipeline.device, weights, lambda name: protocol.input_size(name, pipeline.settings.size), own
    )
    serving: Serving = standard_networks(protocol, weights) | {Role.MATCHING: [DAMSM]}
    if protocol.dataset is None:
        has_weights = bool(weights.keys() & {*protocol.networks, SPARE_CLASSIFIER})
        roles = {request.metric.network for request in requests if not request.network}
        serving = _with_fallbacks(serving, roles, loader, has_weights or pipeline.settings.report.judges != "small")
        if DAMSM in coming or run.holds(DAMSM):
            serving = {**serving, Role.MATCHING: [*serving[Role.MATCHING], DAMSM]}
    scorer = ImageScorer(loader, lambda name: None if name in own else _served_training(pipeline, name))
    for request in with_networks(requests, serving):
        scorer.add(request, deferred=request.network == DAMSM and bool(coming))
    for request in requests:
        if not (request.network or serving[request.metric.network]):
            scorer.failures.add(request.metric.key, WeightsUnavailable("None of its networks can be had."))
    return scorer
