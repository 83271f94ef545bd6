"""LSTM-C (Yao et al. 2017): beside generating a word, the LSTM may copy the name of an object that was recognised."""

import math

import torch
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import Hidden
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.lexical import LexicalCaptioner, LexicalOptions

COPYING = 0.2  # the paper's λ
SHARPNESS = 4.0  # of the copying scores, whose tanh would keep them too small at first


@register_captioner("lstm-c")
class LstmC(LexicalCaptioner):
    def build_layers(self, settings: LexicalOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        self.to_first = nn.Linear(settings.attributes, settings.width)
        self.to_key = nn.Linear(settings.width, settings.hidden)

    def first_memory(self, logits: Tensor) -> Hidden:
        """The LSTM first reads the concepts that pairs can teach it about, but no noun, so that it learns to copy."""
        return self.cell(self.to_first(logits.sigmoid() * (self.in_pairs & ~self.is_noun)[self.concepts]))

    def without_image(self, outputs: Hidden) -> Tensor:
        """So it learns where a new word may be copied to."""
        return self.predict(outputs)

    def predict(self, outputs: Hidden) -> Tensor:
        """The copying score is a word's match with the LSTM's output, times the probability of its object."""
        features, concepts = outputs
        generated = self.language_model(features) + math.log(1 - COPYING)
        keys = self.to_key(self.embed(self.concepts)).tanh()
        match = features[:, -keys.shape[1] :] @ keys.T * SHARPNESS * keys.shape[1] ** -0.5
        copied = COPYING * (match.float().clamp(max=30) * concepts.sigmoid()).expm1().relu()
        both = generated.exp() + self.on_words(copied, generated)
        return (both / both.sum(dim=-1, keepdim=True)).clamp(min=torch.finfo(both.dtype).tiny).log()
