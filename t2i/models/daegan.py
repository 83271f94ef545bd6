"""DAE-GAN (Ruan et al. 2021): each later stage redraws the image for one aspect of the caption, such as "red petals".

The paper finds aspects with a part-of-speech tagger. Here each stage learns which pair of neighbouring words to take.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import REFINERS, Slot
from mirrorlab.t2i.layers import attend
from mirrorlab.t2i.models.attngan import WordAttention


@REFINERS.register("aspect-redrawing")
class AspectRedrawing(WordAttention):
    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.choose = nn.Linear(2 * slot.text, 1, bias=False)
        self.to_local = nn.Linear(slot.text, slot.hidden, bias=False)

    def aspect(self, text: TextFeatures) -> Tensor:
        """[B, D]: the mean of a word and the one before it."""
        before = F.pad(text.words, (0, 0, 1, -1))
        scores = self.choose(torch.cat([before, text.words], dim=-1)).masked_fill(~text.mask[..., None], -torch.inf)
        return (scores.softmax(dim=1) * (before + text.words)).sum(dim=1) / 2

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        aspect = self.aspect(text)
        words = self.to_words(text.words + aspect[:, None])  # attended global refinement
        context, attention = attend(hidden, words, words, text.mask, self.slot.tiled_mask)
        local = hidden + self.to_local(aspect)[..., None, None]  # aspect-aware local refinement
        return torch.cat([local, context], dim=1), attention
