"""Attributes, which are words predicted from the image, and the base of the captioners that read them."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import padding_mask, projection
from mirrorlab.caption.autoregressive import LossInputs, RecurrentCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec
from mirrorlab.caption.words import content_words
from mirrorlab.corpus.vocabulary import UNKNOWN, Vocabulary
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Width


class WithAttributes(RecurrentOptions):
    attributes: Width = 1000
    """How many of the commonest content words are predicted as attributes."""


def attribute_ids(vocabulary: Vocabulary, count: int) -> Tensor:
    """The commonest content words."""
    return torch.tensor([*content_words(vocabulary).values(), *[UNKNOWN] * count][:count])


class MaxPooledDetector(nn.Module):
    """Logits [P, A]: each word's highest among the regions (Wu et al. 2016)."""

    def __init__(self, regions: Tensor, width: int, words: int) -> None:
        super().__init__()
        self.to_region = projection(regions, width)
        self.shows = nn.Linear(width, words)
        nn.init.constant_(self.shows.bias, -3.0)

    def of_regions(self, image: ImageFeatures) -> Tensor:
        """[P, R, A]."""
        return self.shows(self.to_region(image.regions)).float() + padding_mask(image)[..., None]

    def forward(self, image: ImageFeatures) -> Tensor:
        return self.of_regions(image).amax(dim=1)


class AttributeDetector(nn.Module):
    """Multiple-instance learning (Fang et al. 2015): a word is present if any region shows it."""

    ids: Tensor

    def __init__(self, settings: WithAttributes, spec: CaptionerSpec) -> None:
        super().__init__()
        self.register_buffer("ids", attribute_ids(spec.vocabulary, settings.attributes))
        self.to_region = projection(spec.probe.regions, settings.width)
        self.shows = nn.Linear(settings.width, settings.attributes)
        nn.init.constant_(self.shows.bias, -5.0)

    def forward(self, image: ImageFeatures) -> Tensor:
        """[P, A]: the log-probability that no region shows the word (noisy OR)."""
        logits = self.shows(self.to_region(image.regions)).float() + padding_mask(image)[..., None]
        return -F.softplus(logits).sum(dim=1).clamp(min=1e-6)

    def loss(self, absent: Tensor, captions: Tensor) -> Tensor:
        """Against the words of each image's captions; summed over words, and scaled like a loss per token."""
        said = (captions.reshape(len(absent), -1, 1) == self.ids).any(dim=1)
        return -torch.where(said, (-absent.expm1()).log(), absent).sum(dim=1).mean() / captions.shape[1]


class AttributeCaptioner(RecurrentCaptioner):
    """The detector's output is the last of the state's image tensors."""

    own_losses = ("attributes",)
    Options: ClassVar[type[WithAttributes]] = WithAttributes

    def build_layers(self, settings: Any, spec: CaptionerSpec) -> None:
        self.detector = AttributeDetector(settings, spec)
        self.to_picture = nn.Linear(spec.probe.pooled.shape[-1], settings.width)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        self.deep = nn.Linear(settings.hidden, settings.width)

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        return {"attributes": self.detector.loss(inputs.state.image[-1], inputs.captions)}
