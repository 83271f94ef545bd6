"""Classifier-free guidance for captions (Kornblith et al. 2023): prefer the words that the image makes likelier."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mirrorlab.caption.decoding.state import Decoder, State
from mirrorlab.shared_encoders.image import ImageFeatures

PLAUSIBLE = 0.1  # of the likeliest word's probability


def blanked(image: ImageFeatures, rows: Tensor) -> ImageFeatures:
    """With zeros for the features of the `rows` [P] that are true."""
    return replace(image, regions=image.regions * ~rows[:, None, None], pooled=image.pooled * ~rows[:, None])


@dataclass(frozen=True)
class Guided:
    """p(word | image) ^ scale · p(word) ^ (1 - scale), normalised. The model must have learned on blank images too.

    That ratio alone favours a telling word wherever it stands, and however often it has been said. So probability
    moves only among the words that are plausible without guidance (Li et al. 2022) and that the caption does not yet
    hold. Every other word keeps its own.

    Its state holds the model's for the image, then the one for a blank image, and last the tokens so far [N, t].
    """

    model: Decoder
    scale: float

    def start(self, image: ImageFeatures) -> State:
        blank = blanked(image, torch.ones(len(image.regions), dtype=torch.bool, device=image.regions.device))
        nothing = torch.zeros(len(image.regions), 0, dtype=torch.long, device=image.regions.device)
        return _joined(self.model.start(image), self.model.start(blank), nothing)

    def step(self, state: State, token: Tensor) -> tuple[Tensor, State, Tensor]:
        fixed, changing = len(state.image) // 2, len(state.memory) // 2
        with_image, first, attention = self.model.step(State(state.image[:fixed], state.memory[:changing]), token)
        without, second, _ = self.model.step(State(state.image[fixed:], state.memory[changing:-1]), token)
        said = torch.cat([state.memory[-1], token[:, None]], dim=1)
        plausible = with_image >= with_image.amax(dim=1, keepdim=True) + math.log(PLAUSIBLE)
        steered = plausible.scatter(1, said, False)
        shares = torch.lerp(without, with_image, self.scale).where(steered, -torch.inf).log_softmax(dim=1)
        total = with_image.where(steered, -torch.inf).logsumexp(dim=1, keepdim=True)
        return torch.where(steered, total + shares, with_image), _joined(first, second, said), attention


def _joined(first: State, second: State, said: Tensor) -> State:
    return State(first.image + second.image, (*first.memory, *second.memory, said))
