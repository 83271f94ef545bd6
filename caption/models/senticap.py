"""SentiCap (Mathews et al. 2016): a background LSTM and a sentiment LSTM run side by side, and a switch mixes them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption
from mirrorlab.caption.autoregressive import Hidden, LossInputs
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.styles import StyleWordCaptioner, WithStyles, styles_of
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("senticap")
class SentiCap(StyleWordCaptioner):
    """A style's LSTM is the background's with an offset on every weight, so a penalty can keep the two close."""

    own_losses = ("background", "switch", "offsets")

    def build_layers(self, settings: WithStyles, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_picture = nn.Linear(spec.probe.regions[0].numel(), width)
        self.to_first = nn.Linear(width, 4 * hidden)
        self.gates = nn.Linear(width + hidden, 4 * hidden)
        self.offsets = nn.Parameter(torch.zeros(settings.styles, width + hidden + 1, 4 * hidden))
        self.deep = nn.Linear(hidden, width)
        self.styled_deep = nn.Linear(hidden, width)
        self.switch = nn.Linear(2 * hidden, 1)

    def _both(self, inputs: Tensor, memory: Hidden, styles: Tensor) -> Hidden:
        """One step of both LSTMs. Their hidden and cell states are each [N, 2, hidden], the background's first."""
        hidden, cell = memory
        joined = torch.cat([inputs[:, None].expand(-1, 2, -1), hidden], dim=-1)
        offsets = (F.pad(joined[:, 1], (0, 1), value=1.0) @ self.offsets)[styles, torch.arange(len(styles))]
        gates = self.gates(joined) + F.pad(offsets[:, None], (0, 0, 1, 0))
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=-1)
        cell = (forget_gate + 1).sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell

    def start(self, image: ImageFeatures) -> State:
        visual = self.to_picture(image.regions.flatten(1))
        return State((visual[:, None], styles_of(image)), self.to_first(visual).unflatten(1, (2, 2, -1)).unbind(dim=1))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self._both(word, state.memory, per_caption(state.image[1], word))
        return (memory[0],), State(state.image, memory), word[:, :0]

    def _background(self, hidden: Tensor) -> Tensor:
        return super().predict((hidden[:, 0],))

    def predict(self, outputs: Hidden) -> Tensor:
        (hidden,) = outputs
        switch = self.switch(hidden.flatten(1)).float()
        styled = self.word_log_probs(self.styled_deep(self.dropout(hidden[:, 1])))
        return torch.logaddexp(F.logsigmoid(-switch) + self._background(hidden), F.logsigmoid(switch) + styled)

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """The background learns the other words, and the switch learns to choose the sentiment for style words."""
        (hidden,) = inputs.outputs
        styled = self.is_styled[inputs.targets]
        switch = self.switch(hidden.flatten(1))[:, 0].float()
        return {
            "background": inputs.mean(F.nll_loss(self._background(hidden), inputs.targets, reduction="none") * ~styled),
            "switch": inputs.mean(F.softplus(torch.where(styled, -switch, switch))),
            "offsets": self.offsets.square().mean(),
        }
