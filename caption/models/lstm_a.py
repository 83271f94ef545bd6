"""LSTM-A (Yao et al. 2017, "Boosting Image Captioning with Attributes")."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption, zero_state
from mirrorlab.caption.attributes import AttributeCaptioner, WithAttributes
from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("lstm-a")
class LstmA(AttributeCaptioner, DeepOutputCaptioner):
    """`injection` chooses among the five variants, which differ in where image and attributes enter."""

    INJECTIONS = (  # what the LSTM reads before the first word, in order; and what is added to every word
        (("attributes",), None),
        (("image", "attributes"), None),
        (("attributes", "image"), None),
        (("attributes",), "image"),
        (("image",), "attributes"),
    )

    class Options(WithAttributes):
        injection: Annotated[int, Field(ge=1, le=5)] = 5
        """The paper's variant, which decides where the attributes enter."""

    def build_layers(self, settings: Options, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        self.to_attributes = nn.Sequential(nn.Linear(settings.attributes, settings.width), nn.LayerNorm(settings.width))

    def start(self, image: ImageFeatures) -> State:
        absent = self.detector(image)
        first, always = self.INJECTIONS[self.settings.injection - 1]
        inputs = {"attributes": self.to_attributes(-absent.expm1()), "image": self.to_picture(image.pooled)}
        memory = zero_state(absent, self.settings.hidden)
        for name in first:
            memory = self.cell(inputs[name], memory)
        added = inputs[always] if always else torch.zeros_like(inputs["image"])
        return State((inputs[first[0]][:, None], added, absent), memory)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word + per_caption(state.image[1], word), state.memory)
        return (memory[0],), State(state.image, memory), word[:, :0]
