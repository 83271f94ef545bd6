"""The Meshed-Memory Transformer (Cornia et al. 2020)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.captioner import register_captioner
from mirrorlab.caption.models.transformer import DecoderLayer, EncoderLayer, Transformer, TransformerOptions
from mirrorlab.common.errors import InputError
from mirrorlab.training.settings import Width


class MemoryEncoderLayer(EncoderLayer):
    """Learned keys and values stand beside the regions' own: knowledge that no image holds."""

    def __init__(self, settings: "MeshedMemory.Options") -> None:
        super().__init__(settings)
        self.memory = nn.Parameter(torch.randn(settings.slots, 2 * settings.width) * 0.5)

    def keys_and_values(self, regions: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        key_value, padding = super().keys_and_values(regions, padding)
        memory = self.memory.to(key_value.dtype).expand(len(key_value), -1, -1)  # [P, slots, 2 W]
        return torch.cat([key_value, memory], dim=1), F.pad(padding, (0, len(self.memory)))


class MeshedDecoderLayer(DecoderLayer):
    """It attends to the output of every encoder layer, and weighs the results by learned gates."""

    def build_combination(self, settings: TransformerOptions) -> None:
        gates = settings.encoder_layers if settings.encoder_layers > 1 else 0
        self.gates = nn.ModuleList(nn.Linear(2 * settings.width, settings.width) for _ in range(gates))

    def combine(self, words: Tensor, levels: Sequence[Tensor]) -> Tensor:
        if len(levels) == 1:
            return levels[0]
        gated = [
            level * gate(torch.cat([words, level], dim=-1)).sigmoid() / len(levels) ** 0.5  # eq. 6 and 8
            for level, gate in zip(levels, self.gates, strict=True)
        ]
        return sum(gated[1:], gated[0])


@register_captioner("m2")
class MeshedMemory(Transformer):
    encoder_layer = MemoryEncoderLayer
    decoder_layer = MeshedDecoderLayer

    class Options(TransformerOptions):
        slots: Width = 40
        """Slots of the encoder's memory."""

    @classmethod
    def check(cls, caption: TransformerOptions) -> None:
        super().check(caption)
        if not caption.encoder_layers:
            raise InputError(
                f"The {caption.model!r} captioner keeps its memory in the encoder, "
                "so caption.encoder_layers must be at least 1."
            )

    @property
    def levels(self) -> int:
        return len(self.encoder)
