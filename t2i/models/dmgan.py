"""DM-GAN (Zhu et al. 2019): the generator of `stacked.py`, refined by a dynamic memory."""

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import REFINERS, Refiner, Slot
from mirrorlab.t2i.layers import attend


@REFINERS.register("memory")
class DynamicMemory(Refiner):
    """Sections 3.1 to 3.3: gated writing, key-value reading, and a gated response."""

    reads_tiled_mask = True

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        hidden = slot.hidden
        text = slot.text
        self.width = 2 * hidden
        self.word_gate = nn.Linear(text, 1, bias=False)
        self.picture_gate = nn.Linear(hidden, 1, bias=False)
        self.from_word = nn.Linear(text, 2 * hidden)
        self.from_picture = nn.Linear(hidden, 2 * hidden)
        self.key = nn.Linear(2 * hidden, hidden)
        self.value = nn.Linear(2 * hidden, hidden)
        self.response_gate = nn.Linear(2 * hidden, 1)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        image = hidden.mean(dim=(2, 3)).detach()[:, None]  # [B, 1, C]
        writing = (self.word_gate(text.words) + self.picture_gate(image)).sigmoid()  # [B, T, 1]
        memory = writing * self.from_word(text.words).relu() + (1 - writing) * self.from_picture(image).relu()
        keys = self.key(memory).relu()
        values = self.value(memory).relu()
        read, attention = attend(hidden, keys, values, text.mask, self.slot.tiled_mask)
        response = self.response_gate(torch.cat([hidden, read], dim=1).movedim(1, -1)).sigmoid().movedim(-1, 1)
        mixed = response * read + (1 - response) * hidden
        return torch.cat([mixed, mixed], dim=1), attention
