"""att-CNN (Wu et al. 2016): the LSTM never sees the image, only the probability of each attribute in it."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attributes import MaxPooledDetector, WithAttributes, attribute_ids
from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, LossInputs
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("att-cnn")
class AttCnn(DeepOutputCaptioner):
    own_losses = ("attributes",)
    Options: ClassVar[type[WithAttributes]] = WithAttributes
    ids: Tensor  # [A]

    def build_layers(self, settings: WithAttributes, spec: CaptionerSpec) -> None:
        self.register_buffer("ids", attribute_ids(spec.vocabulary, settings.attributes))
        self.detector = MaxPooledDetector(spec.probe.regions, settings.width, settings.attributes)
        self.to_attributes = nn.Sequential(nn.Linear(settings.attributes, settings.width), nn.LayerNorm(settings.width))
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        self.deep = nn.Linear(settings.hidden, settings.width)

    def start(self, image: ImageFeatures) -> State:
        logits = self.detector(image)
        first = self.to_attributes(logits.sigmoid())
        return State((first[:, None], logits), self.cell(first))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word, state.memory)
        return (memory[0],), State(state.image, memory), word[:, :0]

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """The element-wise logistic loss against the words of each image's captions, scaled like a loss per token."""
        logits = inputs.state.image[1]
        said = (inputs.captions.reshape(len(logits), -1, 1) == self.ids).any(dim=1)
        total = F.softplus(torch.where(said, -logits, logits)).sum(dim=1).mean()
        return {"attributes": total / inputs.captions.shape[1]}
