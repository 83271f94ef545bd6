"""The two calls by which a decoder drives a model."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mirrorlab.shared_encoders.image import ImageFeatures

WORDS_PER_WAIT = 8


class State(NamedTuple):
    """Search reorders a state without knowing what it means. An image's captions share its tensors, uncopied."""

    image: tuple[Tensor, ...]  # each [P, ...]; fixed while a caption is written
    memory: tuple[Tensor, ...]  # each [N, ...]; N / P rows for each image, side by side

    def repeated(self, times: int) -> "State":
        if times == 1:
            return self
        return State(self.image, tuple(tensor.repeat_interleave(times, dim=0) for tensor in self.memory))


class Decoder(Protocol):
    def start(self, image: ImageFeatures) -> State: ...

    def step(self, state: State, token: Tensor) -> tuple[Tensor, State, Tensor]:
        """From the previous token [N]: log-probabilities [N, V], the next state, and attention [N, R]."""


class Decoded(NamedTuple):
    ids: list[int]  # without the end token
    log_prob: float
    attention: Tensor  # [len(ids), R]; R is 0 for a model that does not attend


def checks_for_ends(position: int, device: torch.device) -> bool:
    """Whether to ask, after this word, which captions have ended. For the answer, the host must wait for a GPU."""
    return device.type == "cpu" or (position + 1) % WORDS_PER_WAIT == 0
