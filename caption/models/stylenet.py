"""StyleNet (Gan et al. 2017): an LSTM whose input weights are U S V, with an S of its own for each style."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import for_each
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, Recurrent
from mirrorlab.shared_encoders.image import ImageFeatures

GATES = 4


class StyleNet(Recurrent):
    """The image gives the first state, and is never shown again."""

    needs = "style"
    reads = Recurrent.reads | {"styles"}

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        width = settings.width
        hidden = settings.hidden
        factors = settings.width // 2
        self.to_picture = nn.Linear(given.probe.regions[0].numel(), width)
        self.to_first = nn.Linear(width, 2 * hidden)
        self.v = nn.Linear(width, GATES * factors)
        self.recurrent = nn.Linear(hidden, GATES * hidden)
        self.s = nn.Parameter(torch.eye(factors) + 0.1 * torch.randn(settings.styles, GATES, factors, factors))
        self.u = nn.Parameter(torch.randn(GATES, factors, hidden) * factors**-0.5)
        self.deep = nn.Linear(hidden, width)

    def start(self, image: ImageFeatures) -> State:
        visual = self.to_picture(image.regions.flatten(1))
        style = visual.new_zeros(len(visual), dtype=torch.long) if image.style is None else image.style
        return State((visual[:, None], style), self.to_first(visual).chunk(2, dim=1))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (hidden, cell) = state.memory
        styles = for_each(state.image[1], word)
        styled = torch.einsum("ngf,sgfe->nsge", self.v(word).unflatten(1, (GATES, -1)), self.s)  # eq. 7
        inputs = torch.einsum("nge,geh->ngh", styled[torch.arange(len(word)), styles], self.u)
        admit, forget, show, new = (inputs + self.recurrent(hidden).view(inputs.shape)).unbind(dim=1)
        cell = (forget + 1).sigmoid() * cell + admit.sigmoid() * new.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return (hidden,), State(state.image, (hidden, cell)), word[:, :0]

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.deep(self.dropout(found[0])))
