"""StyleNet (Gan et al. 2017): an LSTM whose input weights are U S V, with an S of its own for each style."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption
from mirrorlab.caption.autoregressive import Hidden
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.styles import StyledCaptioner, WithStyles, styles_of
from mirrorlab.shared_encoders.image import ImageFeatures

GATES = 4


@register_captioner("stylenet")
class StyleNet(StyledCaptioner):
    """The image gives the first state, and is never shown again."""

    def build_layers(self, settings: WithStyles, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        factors = settings.width // 2
        self.to_picture = nn.Linear(spec.probe.regions[0].numel(), width)
        self.to_first = nn.Linear(width, 2 * hidden)
        self.v = nn.Linear(width, GATES * factors)
        self.recurrent = nn.Linear(hidden, GATES * hidden)
        self.s = nn.Parameter(torch.eye(factors) + 0.1 * torch.randn(settings.styles, GATES, factors, factors))
        self.u = nn.Parameter(torch.randn(GATES, factors, hidden) * factors**-0.5)
        self.deep = nn.Linear(hidden, width)

    def start(self, image: ImageFeatures) -> State:
        visual = self.to_picture(image.regions.flatten(1))
        return State((visual[:, None], styles_of(image)), self.to_first(visual).chunk(2, dim=1))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        hidden, cell = state.memory
        styles = per_caption(state.image[1], word)
        styled = torch.einsum("ngf,sgfe->nsge", self.v(word).unflatten(1, (GATES, -1)), self.s)  # eq. 7
        inputs = torch.einsum("nge,geh->ngh", styled[torch.arange(len(word)), styles], self.u)
        gates = inputs + self.recurrent(hidden).view(inputs.shape)
        input_gate, forget_gate, output_gate, candidate = gates.unbind(dim=1)
        cell = (forget_gate + 1).sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        return (hidden,), State(state.image, (hidden, cell)), word[:, :0]
