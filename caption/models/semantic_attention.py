"""Image Captioning with Semantic Attention (You et al. 2016)."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import weighted_sum
from mirrorlab.caption.attributes import AttributeCaptioner, WithAttributes
from mirrorlab.caption.autoregressive import Hidden
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures

ATTENDED = 10  # attributes


@register_captioner("semantic-attention")
class SemanticAttention(AttributeCaptioner):
    """The LSTM's input and its output each attend to the likeliest attributes' embeddings."""

    def build_layers(self, settings: WithAttributes, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        self.input_key, self.output_key = (nn.Linear(settings.width, settings.width, bias=False) for _ in range(2))
        self.input_scale, self.output_scale = (nn.Parameter(torch.ones(settings.width)) for _ in range(2))

    def start(self, image: ImageFeatures) -> State:
        absent = self.detector(image)
        visual = self.to_picture(image.pooled)
        least_absent, best = absent.topk(min(ATTENDED, absent.shape[1]), dim=1, largest=False)
        concepts = self.embed(self.detector.ids[best]) * -least_absent.expm1()[..., None]  # [P, K, width]
        keys = self.input_key(concepts), self.output_key(concepts.tanh())
        return State((visual[:, None], concepts, *keys, absent), self.cell(visual))

    def _attend(self, query: Tensor, keys: Tensor, concepts: Tensor) -> Tensor:
        scores = weighted_sum(query, keys.mT) * query.shape[-1] ** -0.5  # bilinear
        return weighted_sum(scores.softmax(dim=1), concepts)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        _, concepts, input_keys, output_keys, _ = state.image
        memory = self.cell(word + self.input_scale * self._attend(word, input_keys, concepts), state.memory)
        hidden = self.deep(memory[0])
        outputs = hidden + self.output_scale * self._attend(hidden, output_keys, concepts.tanh())
        return (outputs,), State(state.image, memory), word[:, :0]
