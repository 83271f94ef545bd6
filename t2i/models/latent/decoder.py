"""The decoder: the generator of `modulated.py`, with an image's code in place of the text."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.image.features import standardise
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generated
from mirrorlab.t2i.base.multistage import first_stage_widths, stage_sides
from mirrorlab.t2i.layers import conv3x3, doublings, seed_map
from mirrorlab.t2i.models.latent.code import split_code
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.models.modulated import Bias, MakeUpBlock, ModulatedGenerator, affine, up_blocks
from mirrorlab.training.devices import laid_out

CELL_GAIN = 3.0
RESIDUAL_GAIN = 0.3


class ModulatedResidual(nn.Module):
    """Two convolutions, between which the style scales and shifts the features.

    It first normalises each pixel's channels, without which a wide decoder's features grow until its images saturate.
    """

    def __init__(self, width: int, style: int) -> None:
        super().__init__()
        self.first = conv3x3(width, width)
        self.modulation = nn.Linear(style, 2 * width)
        self.second = conv3x3(width, width)

    def forward(self, hidden: Tensor, style: Tensor) -> Tensor:
        hidden = standardise(hidden.movedim(1, -1)).movedim(-1, 1)
        scale, shift = self.modulation(style)[..., None, None].chunk(2, dim=1)  # [B, C, 1, 1]
        inner = F.leaky_relu(affine(self.first(hidden), 1 + scale, shift), 0.2, inplace=True)
        return torch.add(hidden, self.second(inner), alpha=RESIDUAL_GAIN)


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
        style = settings.noise + text * settings.modulated
        self.residuals = nn.ModuleList(
            nn.ModuleList(ModulatedResidual(width, style) for _ in range(settings.depth)) for width in widths[:-1]
        )

    def forward(self, code: TextFeatures, condition: Tensor, style: Tensor) -> Tensor:
        whole = self.from_whole(torch.cat([condition, style], dim=1)[:, : self.from_whole.in_features])
        each = self.side // self.grid
        patches = self.from_cells(code.words)
        patches = rearrange(patches, "b (h w) (y x c) -> b c (h y) (w x)", h=self.grid, y=each, x=each)
        hidden = F.leaky_relu(seed_map(whole, self.side) + CELL_GAIN * laid_out(patches), 0.2)
        for residuals, block in zip(self.residuals, self.blocks, strict=True):
            for residual in residuals.children():
                hidden = residual(hidden, style)
            hidden = block(hidden, style, code)
        return hidden


class Decoder(ModulatedGenerator):
    """Its "sentence" is an embedding of the code's part for the whole image, and its "words" are the cells."""

    projection: Tensor

    def __init__(self, settings: LatentOptions, size: int, text: int) -> None:
        settings = settings.at_size(size)
        width = settings.embedding or text
        super().__init__(settings, size, width, Bias)
        code = settings.code
        # It is fixed, because the discriminator learns to recover it from images.
        self.register_buffer("projection", nn.init.orthogonal_(torch.empty(code.whole, text)))
        self.to_sentence = nn.Linear(code.whole, width) if settings.embedding else None
        self.to_words = nn.Linear(code.channels, width)
        self.places = nn.Parameter(0.1 * torch.randn(code.grid**2, width))
        self.first_size = stage_sides(settings, size)[0]
        self.first = CodeStage(settings, self.first_size, width, up_blocks(settings, width, Bias))
        if settings.skip:
            first, *later = (conv3x3(channels, 3) for channels in settings.widths)
            for to_rgb in later:
                nn.init.zeros_(to_rgb.weight)
            self.to_rgb = nn.ModuleList([first, *later])

    def images(self, hidden: Sequence[Tensor]) -> list[Tensor]:
        """With `skip`, as in StyleGAN2 (Karras et al. 2020), so a decoder that gains a stage keeps its images."""
        if not self.settings.skip:
            return super().images(hidden)
        details = (to_rgb(features) for to_rgb, features in zip(self.to_rgb, hidden, strict=True))
        sums = list(accumulate(details, lambda so_far, detail: _doubled(so_far) + detail))
        return [image.tanh() for image in (sums if self.settings.side_pictures else sums[-1:])]

    def embed(self, code: Tensor) -> Tensor:
        """[B, K] to [B, D], as the discriminator gets it."""
        return split_code(code, self.settings.code)[0] @ self.projection

    def decode(self, code: Tensor, noise: Tensor) -> Generated:
        whole, cells = split_code(code, self.settings.code)
        sentence = self.to_sentence(whole) if self.to_sentence else self.embed(code)
        everywhere = cells.new_ones(cells.shape[:2], dtype=torch.bool)
        as_text = TextFeatures(sentence, self.to_words(cells) + self.places, everywhere)
        return replace(self(as_text, noise), attention=(), code=code)


def _doubled(images: Tensor) -> Tensor:
    return F.interpolate(images, scale_factor=2.0, mode="bilinear")
