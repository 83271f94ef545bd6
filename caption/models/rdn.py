"""The Reflective Decoding Network (Ke et al. 2019): Up-Down, whose output looks back over all its earlier states."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import Hidden, LossInputs, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.corpus.vocabulary import PAD
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("rdn")
class ReflectiveDecoder(UpDown):
    """After Up-Down's four, its memory holds the language LSTM's outputs so far [N, t, hidden], and their keys."""

    own_losses = ("position",)

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        inner = max(settings.width // 2, 1)
        self.past_key = nn.Linear(settings.hidden, inner)
        self.past_query = nn.Linear(settings.hidden, inner, bias=False)
        self.past_energy = nn.Linear(inner, 1, bias=False)
        self.to_position = nn.Linear(settings.hidden, 1)

    def start(self, image: ImageFeatures) -> State:
        visual, memory = super().start(image)
        empty = (memory[0].new_zeros(len(memory[0]), 0, width) for width in self.past_key.weight.T.shape)
        return State(visual, (*memory, *empty))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (hidden,), (_, memory), attention = super().advance(State(state.image, state.memory[:4]), word)
        past = torch.cat([state.memory[4], hidden[:, None]], dim=1)
        keys = torch.cat([state.memory[5], self.past_key(hidden)[:, None]], dim=1)
        # Reflective attention: the top-down LSTM asks which of the words so far matter now.
        weights = self.past_energy((keys + self.past_query(memory[0])[:, None]).tanh()).softmax(dim=1)  # [N, t, 1]
        rows = torch.arange(len(word), device=word.device)
        outputs = (weights * past).sum(dim=1), rows, torch.full_like(rows, past.shape[1])
        return outputs, State(state.image, (*memory, past, keys)), attention

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """The reflective position module: each output should know what share of its caption has been said."""
        reflected, rows, position = inputs.outputs
        share = position / (inputs.captions != PAD).sum(dim=1)[rows]
        return {"position": inputs.mean((self.to_position(reflected)[:, 0].float().sigmoid() - share).square())}
