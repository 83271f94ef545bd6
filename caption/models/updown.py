"""Bottom-Up and Top-Down Attention (Anderson et al. 2018): a top-down attention LSTM, and a language LSTM."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    AdditiveAttention,
    mean_region,
    padding_mask,
    per_caption,
    projection,
    weighted_sum,
    zero_state,
)
from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("updown")
class UpDown(DeepOutputCaptioner):
    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(spec.probe.regions, width)
        self.top_down = nn.LSTMCell(hidden + 2 * width, hidden)
        self.language = nn.LSTMCell(width + hidden, hidden)
        self.attend = AdditiveAttention(width, hidden)
        self.deep = nn.Linear(hidden, width)

    def start(self, image: ImageFeatures) -> State:
        return self.start_on(self.to_region(image.regions), padding_mask(image))

    def start_on(self, regions: Tensor, padding: Tensor) -> State:
        visual = regions, self.attend.key(regions), padding, mean_region(regions, padding)
        return State(visual, 2 * zero_state(regions, self.settings.hidden))

    def look(self, state: State, word: Tensor) -> tuple[Hidden, Tensor]:
        """The top-down LSTM's next state, and its attention [N, R]."""
        _, keys, padding, mean = state.image[:4]
        inputs = torch.cat([state.memory[2], per_caption(mean, word), word], dim=-1)  # eq. 2
        top_down = self.top_down(inputs, state.memory[:2])
        return top_down, self.attend(keys, top_down[0], padding).softmax(dim=1)  # eq. 3 and 4

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        top_down, attention = self.look(state, word)
        language = state.memory[2:]
        inputs = torch.cat([weighted_sum(attention, state.image[0]), top_down[0]], dim=-1)  # eq. 5 and 6
        hidden, cell = self.language(inputs, language)
        outputs = self.step_outputs(hidden, inputs, language[0], cell)
        return outputs, State(state.image, (*top_down, hidden, cell)), attention

    def step_outputs(self, hidden: Tensor, inputs: Tensor, hidden_before: Tensor, cell: Tensor) -> Hidden:
        """Of the language LSTM's step, what the output layer reads."""
        return (hidden,)
