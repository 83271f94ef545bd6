"""Show and Tell, or the Neural Image Caption generator (Vinyals et al. 2015)."""

from torch import Tensor, nn

from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("nic")
class ShowAndTell(DeepOutputCaptioner):
    """The image is the LSTM's first input, and is never shown again."""

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        self.to_picture = nn.Linear(spec.probe.pooled.shape[-1], settings.width)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        self.deep = nn.Linear(settings.hidden, settings.width)

    def start(self, image: ImageFeatures) -> State:
        visual = self.to_picture(image.pooled)
        return State((visual[:, None],), self.cell(visual))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word, state.memory)
        return (memory[0],), State(state.image, memory), word[:, :0]
