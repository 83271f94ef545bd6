"""AttnGAN (Xu et al. 2018): the generator of `stacked.py` with word attention, and the DAMSM loss."""

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import REFINERS, Refiner, Slot
from mirrorlab.t2i.layers import attend
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.step import GanStep


@REFINERS.register("word-attention")
class WordAttention(Refiner):
    """Equation 2."""

    reads_tiled_mask = True

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.width = 2 * slot.hidden
        self.to_words = nn.Linear(slot.text, slot.hidden, bias=False)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        words = self.to_words(text.words)
        context, attention = attend(hidden, words, words, text.mask, self.slot.tiled_mask)
        return torch.cat([hidden, context], dim=1), attention


@g_loss("damsm", reads_words=True, from_text=True)
def damsm(step: GanStep) -> Tensor:
    """AttnGAN's L_DAMSM on the generated images, by the frozen encoders."""
    pairs = step.fake.features, step.text, step.batch.alike
    return step.networks.damsm.word_loss(*pairs) + step.networks.damsm.sentence_loss(*pairs)
