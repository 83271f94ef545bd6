"""Knowing When to Look (Lu et al. 2017): a visual sentinel competes with the regions."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    Additive,
    Sentinel,
    blank_memory,
    blend,
    for_each,
    gaps_of,
    projection,
)
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, Recurrent
from mirrorlab.shared_encoders.image import ImageFeatures


class Adaptive(Recurrent):
    """A word's attention sums to less than 1, by the share that went to the sentinel."""

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(given.probe.regions, width)
        self.to_picture = projection(given.probe.pooled, width)
        self.cell = nn.LSTMCell(2 * width, hidden)
        self.sentinel = Sentinel(2 * width, hidden, width)
        self.attend = Additive(width, hidden)
        self.to_width = nn.Linear(hidden, width)
        self.deep = nn.Linear(width, width)

    def start(self, image: ImageFeatures) -> State:
        # eq. 15 and 16.
        regions = self.to_region(image.regions)
        visual = self.to_picture(image.pooled)
        memory = blank_memory(visual, self.settings.hidden)
        return State((regions, self.attend.key(regions), gaps_of(image), visual), memory)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        regions, keys, gaps, image = state.image
        inputs = torch.cat([word, for_each(image, word)], dim=-1)
        hidden, cell = self.cell(inputs, state.memory)
        sentinel = self.sentinel(inputs, state.memory[0], cell)
        shares = self.attend.with_sentinel(keys, hidden, gaps, sentinel).softmax(dim=1)  # eq. 12
        context = blend(shares[:, :-1], regions) + shares[:, -1:] * sentinel  # eq. 11
        return (context, hidden), State(state.image, (hidden, cell)), shares[:, :-1]

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.dropout(self.deep(found[0] + self.to_width(found[1])).tanh()))  # eq. 13
