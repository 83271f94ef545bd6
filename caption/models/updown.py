"""Bottom-Up and Top-Down Attention (Anderson et al. 2018): one LSTM attends, and another speaks."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    Additive,
    blank_memory,
    blend,
    for_each,
    gaps_of,
    mean_region,
    projection,
)
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, Recurrent
from mirrorlab.shared_encoders.image import ImageFeatures


class UpDown(Recurrent):
    def layers(self, settings: CaptionSettings, given: Given) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(given.probe.regions, width)
        self.top_down = nn.LSTMCell(hidden + 2 * width, hidden)
        self.language = nn.LSTMCell(width + hidden, hidden)
        self.attend = Additive(width, hidden)
        self.deep = nn.Linear(hidden, width)

    def start(self, image: ImageFeatures) -> State:
        regions = self.to_region(image.regions)
        gaps = gaps_of(image)
        visual = regions, self.attend.key(regions), gaps, mean_region(regions, gaps)
        return State(visual, 2 * blank_memory(regions, self.settings.hidden))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (regions, keys, gaps, mean) = state.image[:4]
        asking = state.memory[:2]
        speaking = state.memory[2:]
        asking = self.top_down(torch.cat([speaking[0], for_each(mean, word), word], dim=-1), asking)  # eq. 2
        attention = self.attend(keys, asking[0], gaps).softmax(dim=1)  # eq. 3 and 4
        inputs = torch.cat([blend(attention, regions), asking[0]], dim=-1)  # eq. 5 and 6
        hidden, cell = self.language(inputs, speaking)
        found = self.kept(hidden, inputs, speaking[0], cell)
        return found, State(state.image, (*asking, hidden, cell)), attention

    def kept(self, hidden: Tensor, inputs: Tensor, hidden_before: Tensor, cell: Tensor) -> Hidden:
        """Of the language LSTM's step, what the output layer reads."""
        return (hidden,)

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.deep(self.dropout(found[0])))  # eq. 7
