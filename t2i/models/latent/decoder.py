"""The decoder: the generator of `modulated.py`, with an image's code in place of the text."""

from dataclasses import replace
from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generated
from mirrorlab.t2i.base.multistage import first_stage_widths, stage_sides
from mirrorlab.t2i.layers import doublings, seed_map
from mirrorlab.t2i.models.latent.code import split_code
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.models.modulated import Bias, MakeUpBlock, ModulatedGenerator, up_blocks
from mirrorlab.training.devices import laid_out

CELL_GAIN = 3.0


class CodeStage(nn.Module):
    """A first stage in which each cell of the code draws its own patch of the map, and the rest of it adds to all."""

    def __init__(self, settings: LatentOptions, side: int, text: int, up_block: MakeUpBlock) -> None:
        super().__init__()
        self.grid = settings.code.grid
        self.side = max(self.grid, 4)
        widths = first_stage_widths(settings, side)[doublings(self.side) :]
        whole = settings.condition + settings.noise + text * (settings.seed_text and settings.modulated)
        patch = (self.side // self.grid) ** 2 * widths[0]
        self.from_whole = nn.Linear(whole, self.side**2 * widths[0])
        self.from_cells = nn.Sequential(nn.Linear(text, 2 * text), nn.LeakyReLU(0.2), nn.Linear(2 * text, patch))
        self.blocks = nn.ModuleList(up_block(*pair) for pair in pairwise(widths))

    def forward(self, code: TextFeatures, condition: Tensor, style: Tensor) -> Tensor:
        whole = self.from_whole(torch.cat([condition, style], dim=1)[:, : self.from_whole.in_features])
        each = self.side // self.grid
        patches = self.from_cells(code.words)
        patches = rearrange(patches, "b (h w) (y x c) -> b c (h y) (w x)", h=self.grid, y=each, x=each)
        hidden = F.leaky_relu(seed_map(whole, self.side) + CELL_GAIN * laid_out(patches), 0.2)
        for block in self.blocks:
            hidden = block(hidden, style, code)
        return hidden


class Decoder(ModulatedGenerator):
    """Its "sentence" is a projection of the code's part for the whole image, and its "words" are the cells."""

    projection: Tensor

    def __init__(self, settings: LatentOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text, Bias)
        code = settings.code
        # It is fixed, because the discriminator learns to recover it from images.
        self.register_buffer("projection", nn.init.orthogonal_(torch.empty(code.whole, text)))
        self.to_words = nn.Linear(code.channels, text)
        self.places = nn.Parameter(0.1 * torch.randn(code.grid**2, text))
        self.first = CodeStage(settings, stage_sides(settings, size)[0], text, up_blocks(settings, text, Bias))

    def embed(self, code: Tensor) -> Tensor:
        """[B, K] to [B, D]."""
        return split_code(code, self.settings.code)[0] @ self.projection

    def decode(self, code: Tensor, noise: Tensor) -> Generated:
        _, cells = split_code(code, self.settings.code)
        everywhere = cells.new_ones(cells.shape[:2], dtype=torch.bool)
        as_text = TextFeatures(self.embed(code), self.to_words(cells) + self.places, everywhere)
        return replace(self(as_text, noise), attention=(), code=code)
