"""TVBi-GAN (Wang et al. 2020): a BiGAN whose latent space holds the sentence too, and gated word attention.

Its batch normalisation is that of `modulated.py`, which the sentence and the noise scale and shift.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import REFINERS, Slot
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.models.attngan import WordAttention
from mirrorlab.t2i.models.bigan import InvertibleGenerator, PairDiscriminator, image_encoder
from mirrorlab.t2i.models.modulated import ModulatedGenerator, ModulatedOptions


@REFINERS.register("gated-attention")
class GatedAttention(WordAttention):
    """Before the pixels attend to a word, a gate weighs it against the sentence's semantic feature."""

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.word_gate = nn.Linear(slot.text, 1)
        self.sentence_gate = nn.Linear(slot.condition, 1, bias=False)
        self.from_sentence = nn.Linear(slot.condition, slot.text)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        gate = (self.word_gate(text.words) + self.sentence_gate(condition)[:, None]).sigmoid()  # [B, T, 1]
        words = gate * text.words + (1 - gate) * self.from_sentence(condition)[:, None]
        return super().forward(hidden, replace(text, words=words), condition)


@register_generator("bidirectional")
class TVBiGenerator(ModulatedGenerator, InvertibleGenerator):
    extra_discriminator = PairDiscriminator

    def __init__(self, settings: ModulatedOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.encoder = image_encoder(size, settings.widths[-1], settings.noise + settings.condition)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        generated = super().generate(text, latent, noises)
        assert generated.condition is not None
        return replace(generated, code=torch.cat([latent, generated.condition.sample], dim=1))

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images)
