"""StyleNet (Gan et al. 2017): an LSTM whose input weights are U S V, with an S of its own for each style."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption
from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Few

GATES = 4


@register_captioner("stylenet")
class StyleNet(DeepOutputCaptioner):
    """The image gives the first state, and is never shown again."""

    needs = "style"
    needs_whole_grid = True
    no_redescription = f"it needs {NEEDS[needs].what} beside the image"

    class Options(RecurrentOptions):
        styles: Few = 4
        """The most styles that the data may have."""

    @classmethod
    def check(cls, caption: Options) -> None:
        if caption.captions > 1:
            raise InputError(
                f"The {caption.model!r} captioner writes in one style for each image of a batch. "
                "Set caption.captions=1."
            )

    def build_layers(self, settings: Options, spec: CaptionerSpec) -> None:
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
        style = visual.new_zeros(len(visual), dtype=torch.long) if image.style is None else image.style
        return State((visual[:, None], style), self.to_first(visual).chunk(2, dim=1))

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
