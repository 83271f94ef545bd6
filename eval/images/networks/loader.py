"""Any metric's network by name, loaded once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch

from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.networks.backbones import FINETUNED, load_network
from mirrorlab.eval.images.networks.detectors import DETECTORS, Detector, load_detector
from mirrorlab.eval.images.networks.fitted_judge import SentenceEncoder, load_sentence_encoder
from mirrorlab.eval.images.networks.lpips import BACKBONES, Lpips, load_lpips
from mirrorlab.shared_encoders.hub import WeightsUnavailable

MetricNetwork = FeatureExtractor | Lpips | Detector


@dataclass
class NetworkLoader:
    device: torch.device
    weights: Mapping[str, str | Path] = field(default_factory=dict)
    size_of: Callable[[str], int | None] = lambda name: None  # None for a network's standard input size
    custom: Mapping[str, Callable[[], MetricNetwork]] = field(default_factory=dict)  # the caller's own networks
    advice: Mapping[str, str] = field(default_factory=dict)  # what to try where a network's weights are missing
    _loaded: dict[str, MetricNetwork | WeightsUnavailable] = field(default_factory=dict, init=False)

    def get(self, name: str) -> MetricNetwork:
        """Raises WeightsUnavailable, without trying a second time."""
        if name not in self._loaded:
            try:
                self._loaded[name] = self._load(name)
            except WeightsUnavailable as error:
                self._loaded[name] = WeightsUnavailable(f"{error} {self.advice.get(name, '')}".rstrip())
        found = self._loaded[name]
        if isinstance(found, WeightsUnavailable):
            raise found
        return found

    def has(self, name: str) -> bool:
        return self.why_not(name) is None

    def why_not(self, name: str) -> WeightsUnavailable | None:
        try:
            self.get(name)
        except WeightsUnavailable as error:
            return error
        return None

    @cached_property
    def sentence_encoder(self) -> SentenceEncoder:
        return load_sentence_encoder(self.device)

    def _load(self, name: str) -> MetricNetwork:
        weights = self.weights.get(name)
        if name in self.custom:
            return self.custom[name]()
        if name in BACKBONES:
            return load_lpips(name, weights=weights, device=self.device)
        if name in DETECTORS:
            return load_detector(name, weights=weights, device=self.device)
        if name == FINETUNED and weights is None:
            raise WeightsUnavailable(
                f"It needs an Inception-v3 fine-tuned on these classes: give --weights {name}=FILE."
            )
        return load_network(name, weights=weights, size=self.size_of(name), device=self.device)
