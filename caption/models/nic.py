"""Captioners that see the image as one vector."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    blank_memory,
    for_each,
    projection,
)
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, Recurrent
from mirrorlab.shared_encoders.image import ImageFeatures


class ShowAndTell(Recurrent):
    """Vinyals et al. 2015: the image is the LSTM's first input, and is never shown again."""

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        self.to_picture = nn.Linear(given.probe.pooled.shape[-1], settings.width)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        self.deep = nn.Linear(settings.hidden, settings.width)

    def start(self, image: ImageFeatures) -> State:
        visual = self.to_picture(image.pooled)
        return State((visual[:, None],), self.cell(visual))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word, state.memory)
        return (memory[0],), State(state.image, memory), word[:, :0]

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.deep(self.dropout(found[0])))


class Merge(Recurrent):
    """Tanti et al. 2017: the LSTM reads words alone, and the image joins only after it."""

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        self.to_picture = projection(given.probe.pooled, settings.width)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        inner = 2 * settings.hidden
        self.merge = nn.Sequential(
            nn.Linear(settings.hidden + settings.width, inner), nn.ReLU(), nn.Linear(inner, settings.width)
        )

    def start(self, image: ImageFeatures) -> State:
        visual = self.to_picture(image.pooled)
        return State((visual[:, None],), blank_memory(visual, self.settings.hidden))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word, state.memory)
        return (memory[0], for_each(state.image[0][:, 0], word)), State(state.image, memory), word[:, :0]

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.merge(self.dropout(torch.cat(found, dim=-1))))
