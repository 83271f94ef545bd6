"""The merge architecture (Tanti et al. 2017)."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption, projection, zero_state
from mirrorlab.caption.autoregressive import Hidden, RecurrentCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("merge")
class Merge(RecurrentCaptioner):
    """The LSTM reads words alone, and the image joins only after it."""

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        self.to_picture = projection(spec.probe.pooled, settings.width)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        inner = 2 * settings.hidden
        self.merge = nn.Sequential(
            nn.Linear(settings.hidden + settings.width, inner), nn.ReLU(), nn.Linear(inner, settings.width)
        )

    def start(self, image: ImageFeatures) -> State:
        visual = self.to_picture(image.pooled)
        return State((visual[:, None],), zero_state(visual, self.settings.hidden))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word, state.memory)
        return (memory[0], per_caption(state.image[0][:, 0], word)), State(state.image, memory), word[:, :0]

    def predict(self, outputs: Hidden) -> Tensor:
        return self.word_log_probs(self.merge(self.dropout(torch.cat(outputs, dim=-1))))
