"""What every captioner offers to the decoder, and to a generator as its re-describer."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import END, PAD, START
from mirrorlab.shared_encoders.trunks import ImageFeatures
from mirrorlab.training.settings import Fraction, LoopSettings, OptimiserSettings, Weights


class CaptionSettings(LoopSettings):
    model: str = "sat"
    width: PositiveInt = 512  # of regions, attention and the output layer
    hidden: PositiveInt = 512
    dropout: Fraction = 0.5
    word_dropout: Fraction = 0.0  # share of previous words hidden in training, so that the picture must be read
    beam: PositiveInt = 3
    length_penalty: NonNegativeFloat = 0.0  # beams are ranked by log-probability / length ** this
    losses: Weights = {"words": 1.0, "coverage": 1.0, "sentence": 1.0}  # noqa: RUF012
    optimiser: OptimiserSettings = OptimiserSettings(rate=4e-4, betas=(0.9, 0.999), clip=5.0)


class State(NamedTuple):
    """Every tensor has the batch first. Search reorders `memory` without knowing what it means."""

    picture: tuple[Tensor, ...]  # fixed while a caption is written
    memory: tuple[Tensor, ...]


@dataclass(frozen=True)
class Reading:
    """A teacher-forced pass over T words and the end token."""

    log_probs: Tensor  # [B, T + 1, V]; position t is computed from the words before t
    attention: Tensor  # [B, T + 1, R]
    sentence: Tensor  # [B, D]; the captioner's guess at the text encoder's sentence vector
    targets: Tensor  # [B, T + 1]; PAD where nothing is to be predicted

    @property
    def nll(self) -> Tensor:
        """[B, T + 1]; zero at padding."""
        flat = F.nll_loss(self.log_probs.flatten(0, 1), self.targets.flatten(), ignore_index=PAD, reduction="none")
        return flat.view_as(self.targets)

    @property
    def counts(self) -> Tensor:
        return (self.targets != PAD).sum(dim=1)


def shifted(text: Text) -> tuple[Tensor, Tensor]:
    """Inputs and targets, both [B, T + 1]. A caption that was cut short is not taught to end there."""
    ending = torch.where(text.whole, END, PAD)[:, None]
    targets = F.pad(text.ids, (0, 1), value=PAD).scatter(1, text.mask.sum(dim=1, keepdim=True), ending)
    return F.pad(text.ids, (1, 0), value=START), targets


class Captioner(nn.Module):
    def start(self, image: ImageFeatures) -> State:
        raise NotImplementedError

    def step(self, state: State, token: Tensor) -> tuple[Tensor, State, Tensor]:
        """From the previous token [B]: log-probabilities [B, V], the next state, and attention [B, R]."""
        raise NotImplementedError

    def forward(self, image: ImageFeatures, text: Text) -> Reading:
        raise NotImplementedError

    def nll(self, image: ImageFeatures, text: Text) -> Tensor:
        """[B]: each caption's negative log-likelihood per token. Gradient flows back to the picture."""
        reading = self(image, text)
        return reading.nll.sum(dim=1) / reading.counts
