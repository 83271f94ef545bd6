"""A captioner of one's own, which then re-describes the generator's images.

mirrorlab run --plugin own_captioner.py --set caption.model=gru --set caption.options.gru.temperature=0.5
"""

import torch
from torch import Tensor, nn

import mirrorlab


@mirrorlab.register_captioner("gru")
class AttentiveGru(mirrorlab.RecurrentCaptioner):
    """The base class embeds the words, predicts the next from the output, and searches."""

    def build_layers(self, settings, spec, *, temperature: float = 1.0) -> None:
        self.scale = settings.width**-0.5 / temperature
        self.to_regions = nn.Linear(spec.probe.regions.shape[-1], settings.width)
        self.places = nn.Parameter(torch.zeros(spec.probe.regions.shape[1], settings.width))
        self.cell = nn.GRUCell(2 * settings.width, settings.width)

    def start(self, image) -> mirrorlab.State:
        regions = self.to_regions(image.regions) + self.places  # [P, R, width]
        return mirrorlab.State(image=(regions,), memory=(regions.mean(dim=1),))

    def advance(self, state: mirrorlab.State, word: Tensor) -> tuple[tuple[Tensor], mirrorlab.State, Tensor]:
        (regions,), (hidden,) = state
        queries = hidden.unflatten(0, (len(regions), -1))  # each image's captions stand side by side
        attention = (self.scale * queries @ regions.mT).softmax(dim=-1)
        context = (attention @ regions).flatten(0, 1)
        hidden = self.cell(torch.cat([word, context], dim=1), hidden)
        return (hidden + context,), mirrorlab.State(state.image, (hidden,)), attention.flatten(0, 1)
