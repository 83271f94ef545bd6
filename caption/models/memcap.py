"""MemCap (Zhao et al. 2020): a memory holds the style words that go with each content, and Up-Down starts from them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import LossInputs
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.caption.styles import StyleWordCaptioner, styles_of
from mirrorlab.shared_encoders.image import ImageFeatures

SLOTS = 100  # of each style


@register_captioner("memcap")
class MemCap(StyleWordCaptioner, UpDown):
    """What is read from the memory is all that the LSTMs learn of the style."""

    own_losses = ("memory",)

    def build_layers(self, settings: Any, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        self.contents = nn.Parameter(torch.randn(settings.styles, SLOTS, settings.width))
        self.wordings = nn.Parameter(torch.randn(settings.styles, SLOTS, settings.width))
        self.to_cell = nn.Linear(settings.width, settings.hidden)

    def start(self, image: ImageFeatures) -> State:
        visual, (hidden, *_) = super().start(image)
        content, styles = visual[3], styles_of(image)
        attention = (content[:, None] @ self.contents[styles].mT * content.shape[-1] ** -0.5).softmax(dim=-1)
        recalled = (attention @ self.wordings[styles])[:, 0]
        cell = self.to_cell(recalled)
        return State((*visual, recalled), (hidden, cell, hidden, cell))

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """Writing to the memory: what a content recalls is drawn toward the embedding of its caption's style words."""
        styled = self.is_styled[inputs.captions]
        wording = (self.embed(inputs.captions).detach() * styled[..., None]).sum(dim=1)
        distance = 1 - F.cosine_similarity(inputs.state.image[4], wording, dim=-1)
        return {"memory": (distance * styled.any(dim=1)).mean()}
