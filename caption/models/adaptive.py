"""Knowing When to Look (Lu et al. 2017): a visual sentinel competes with the regions."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    AdditiveAttention,
    VisualSentinel,
    padding_mask,
    per_caption,
    projection,
    weighted_sum,
    zero_state,
)
from mirrorlab.caption.autoregressive import Hidden, RecurrentCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("adaptive")
class Adaptive(RecurrentCaptioner):
    """A word's attention sums to less than 1, by the share that went to the sentinel."""

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(spec.probe.regions, width)
        self.to_picture = projection(spec.probe.pooled, width)
        self.cell = nn.LSTMCell(2 * width, hidden)
        self.sentinel = VisualSentinel(2 * width, hidden, width)
        self.attend = AdditiveAttention(width, hidden)
        self.to_width = nn.Linear(hidden, width)
        self.deep = nn.Linear(width, width)

    def start(self, image: ImageFeatures) -> State:
        # eq. 15 and 16.
        regions = self.to_region(image.regions)
        visual = self.to_picture(image.pooled)
        memory = zero_state(visual, self.settings.hidden)
        return State((regions, self.attend.key(regions), padding_mask(image), visual), memory)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        regions, keys, padding, image = state.image
        inputs = torch.cat([word, per_caption(image, word)], dim=-1)
        hidden, cell = self.cell(inputs, state.memory)
        sentinel = self.sentinel(inputs, state.memory[0], cell)
        shares = self.attend.with_sentinel(keys, hidden, padding, sentinel).softmax(dim=1)  # eq. 12
        context = weighted_sum(shares[:, :-1], regions) + shares[:, -1:] * sentinel  # eq. 11
        return (context, hidden), State(state.image, (hidden, cell)), shares[:, :-1]

    def predict(self, outputs: Hidden) -> Tensor:
        return self.word_log_probs(self.dropout(self.deep(outputs[0] + self.to_width(outputs[1])).tanh()))  # eq. 13
