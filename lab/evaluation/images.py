"""Scores of a run's images, each beside what real images get."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Example
from mirrorlab.eval import images as metrics
from mirrorlab.eval.images import ExtractedFeatures, FeatureExtractor, FidStatistics, extract, fit_judge, score_name
from mirrorlab.eval.images.features import embed_texts
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.images.steps import check_statistics
from mirrorlab.eval.score import Score
from mirrorlab.evaluation.networks import MetricNetworks

FITTING_CAPTIONS = 3
Scores = dict[str, Score]


@dataclass(frozen=True)
class RealImages:
    """`held_out` is the reference. `others` are training images: they fit the judge, and give a distance's floor."""

    held_out: Sequence[Example]
    others: Sequence[Example]
    pixels: Callable[[Example], Any]

    def features(self, network: FeatureExtractor, examples: Sequence[Example]) -> ExtractedFeatures:
        return extract(network, map(self.pixels, examples), cache=network.name != "damsm")


class ImageScorer:
    """Everything about the real images is computed on construction, which may be before training."""

    def __init__(
        self, networks: MetricNetworks, protocol: Protocol, real: RealImages, statistics: FidStatistics | None = None
    ) -> None:
        self.networks = networks
        self.protocol = protocol
        self.real = real
        self.statistics = statistics
        self.held_out = {network.name: real.features(network, real.held_out) for network in networks.networks}
        self.others = {network.name: real.features(network, real.others).vectors for network in networks.distances}
        self.fitted = None
        if statistics is not None and networks.distances:
            check_statistics(statistics, networks.distances[0])
        if networks.matcher and networks.sentences:
            captions = [example.captions[:FITTING_CAPTIONS] for example in real.others]
            try:
                self.fitted = fit_judge(self.others[networks.matcher.name], captions, encoder=networks.sentences)
            except InputError as error:
                log.warning("No independent R-precision. %s", error)

    def score(
        self,
        generated: Iterable[Any],
        prompts: Sequence[tuple[Example, str]],
        stated: Mapping[str, Any],
        own: FeatureExtractor | None,
    ) -> Scores:
        """`generated` is read once by each network. `own` is the run's DAMSM."""
        features = {network.name: extract(network, generated) for network in (*self.networks.networks, own) if network}
        if own:
            self.held_out[own.name] = self.real.features(own, self.real.held_out)
        attempts = [
            partial(self._distance, metric, network)
            for network in self.networks.distances
            for metric in ("fid", "kid", "precision_recall")
            if metric in self.protocol.metrics
        ]
        if self.networks.classifier:
            attempts.append(partial(self._classes, self.networks.classifier))
        attempts += [
            partial(self._matching, metric, network, prompts)
            for network in (self.networks.matcher, own)
            for metric in ("r_precision", "vs_similarity")
            if metric in self.protocol.metrics and network and (network.texts or self.fitted)
        ]
        scores: Scores = {}
        reasons: dict[str, None] = {}
        for attempt in attempts:
            try:
                scores |= attempt(features)
            except InputError as error:
                reasons[str(error)] = None
        for reason in reasons:
            log.warning("A score is left out. %s", reason)
        return {name: replace(score, protocol={**score.protocol, **stated}) for name, score in scores.items()}

    def _distance(self, metric: str, network: FeatureExtractor, features: Mapping[str, ExtractedFeatures]) -> Scores:
        reference: Any = self.held_out[network.name].vectors
        stated = {**network.protocol, "real_value": "training pictures against the same reference"}
        if metric == "fid" and self.statistics is not None and network is self.networks.distances[0]:
            reference = self.statistics
            stated = stated | {"reference": f"statistics {self.statistics.digest()}"}

        def measure(vectors: np.ndarray) -> Scores:
            if metric == "precision_recall":
                both = metrics.precision_recall(vectors, reference, protocol=stated)
                return dict(zip(("precision", "recall"), both, strict=True))
            function = metrics.frechet_distance if metric == "fid" else metrics.kernel_distance
            return {metric: function(vectors, reference, protocol=stated)}

        ours = measure(features[network.name].vectors)
        floor = measure(self.others[network.name])
        return {score_name(name, network): replace(score, real=floor[name].value) for name, score in ours.items()}

    def _classes(self, network: FeatureExtractor, features: Mapping[str, ExtractedFeatures]) -> Scores:
        score = metrics.inception_score(features[network.name].logits, protocol=network.protocol)
        real = metrics.inception_score(self.held_out[network.name].logits)
        return {score_name("is", network): replace(score, real=real.value)}

    def _matching(
        self,
        metric: str,
        network: FeatureExtractor,
        prompts: Sequence[tuple[Example, str]],
        features: Mapping[str, ExtractedFeatures],
    ) -> Scores:
        captions = [caption for _, caption in prompts]
        stated = dict(network.protocol)
        rows = {example.id: row for row, example in enumerate(self.real.held_out)}
        ours = features[network.name].vectors
        real = self.held_out[network.name].vectors
        real = real[[rows[example.id] for example, _ in prompts]]
        if network.texts:
            texts = embed_texts(network.texts, captions, network.device)
        else:
            assert self.fitted is not None
            texts = self.fitted.texts(captions)
            ours = self.fitted.images(ours)
            real = self.fitted.images(real)
            stated |= self.fitted.protocol
            stated["judge_in_training"] |= self.networks.sentences_in_training
        measure: Callable[..., Score] = metrics.vs_similarity
        if metric == "r_precision":
            by_class = self.protocol.negatives_from == "other classes" and all(e.label for e, _ in prompts)
            labels = [example.label if by_class else example.id for example, _ in prompts]
            stated["negatives_from"] = "other classes" if by_class else "other pictures"
            measure = partial(metrics.r_precision, labels=labels, negatives=self.protocol.negatives or 99)
        score = measure(ours, texts, protocol=stated)
        return {f"{metric}_{network.name}": replace(score, real=measure(real, texts).value)}
