"""XMC-GAN's generator (Zhang et al. 2021): residual blocks whose normalisation follows noise, sentence and words."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.generators.base import Generated, Generator, register_generator
from mirrorlab.t2i.layers import attend, doublings, joined, scale_and_shift, seed_map
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.settings import GeneratorSettings
from mirrorlab.training.devices import laid_out

SHARPNESS = 15.0


class Modulation(nn.Module):
    """Normalises, scales, shifts and rectifies. The cues are a map [B, K, h, w], enlarged only after the product."""

    def __init__(self, cues: int, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.moves = nn.Linear(cues, 2 * channels)

    def forward(self, features: Tensor, cues: Tensor) -> Tensor:
        side = cues.shape[-1]
        scale, shift = self.moves(cues.movedim(1, -1))[:, :, None, :, None].chunk(2, dim=-1)  # [B, h, 1, w, 1, C]
        cells = self.norm(features).movedim(1, -1).unflatten(2, (side, -1)).unflatten(1, (side, -1))
        return laid_out(scale_and_shift(cells, scale, shift).relu().flatten(1, 2).flatten(2, 3).movedim(-1, 1))


class ModulatedBlock(nn.Module):
    def __init__(self, cues: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.before = Modulation(cues, inputs)
        self.between = Modulation(cues, outputs)
        self.up = UpConvolution(inputs, outputs, bias=True)
        self.conv = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, hidden: Tensor, cues: Tensor) -> Tensor:
        residual = self.conv(self.between(self.up(self.before(hidden, cues)), cues))
        return F.interpolate(self.shortcut(hidden), scale_factor=2) + residual


@register_generator("self-modulated")
class XMCGANGenerator(Generator):
    """The first third of the blocks follow noise and sentence. Then each region attends to words, for the rest."""

    conditions = 0
    reads = Generator.reads | {"max_width"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        factors = [16, 16, *[8] * (doublings(size) - 4), 4, 2, 1][-doublings(size) - 1 :]
        widths = [min(factor * settings.widths[0], settings.max_width) for factor in factors]
        global_condition = 2 * settings.noise
        early = max(doublings(size) // 3, 1)
        self.to_condition = nn.Linear(text, settings.noise)
        self.linear = nn.Linear(settings.noise, 16 * widths[0])
        self.early = nn.ModuleList(ModulatedBlock(global_condition, *pair) for pair in pairwise(widths[: early + 1]))
        self.to_query = nn.Conv2d(widths[early], text, 1)
        self.late = nn.ModuleList(ModulatedBlock(text + global_condition, *pair) for pair in pairwise(widths[early:]))
        self.last = Modulation(text + global_condition, widths[-1])
        self.to_rgb = nn.Conv2d(widths[-1], 3, 3, padding=1)

    @classmethod
    def reads_words(cls, settings: GeneratorSettings) -> bool:
        return True

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        global_condition = torch.cat([self.to_condition(text.sentence), latent], dim=1)
        hidden = seed_map(self.linear(latent))
        for block in self.early:
            hidden = block(hidden, global_condition[..., None, None])
        words = F.normalize(text.words, dim=-1)
        context, attention = attend(F.normalize(self.to_query(hidden), dim=1), SHARPNESS * words, words, text.mask)
        cues = joined(context, global_condition)
        for block in self.late:
            hidden = block(hidden, cues)
        return Generated([self.to_rgb(self.last(hidden, cues)).tanh()], [attention])
