"""The generator of mirrorgan-latent: a prior draws an image's code from the caption, and a decoder draws the image.

    code  = prior(words, noise)     `t2i/models/latent/prior.py`
    image = decoder(code, z)        the generator of `modulated.py`, with the code in place of the text

The decoder learns on the codes of real images (`t2i/models/latent/code.py`), and never sees a caption.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generated, Generator, register_generator, stage_sides
from mirrorlab.t2i.base.multistage import first_stage_widths
from mirrorlab.t2i.layers import doublings, seed_map
from mirrorlab.t2i.models.latent.code import split_code
from mirrorlab.t2i.models.latent.prior import HEAD_WIDTH, Prior
from mirrorlab.t2i.models.modulated import Bias, MakeUpBlock, ModulatedGenerator, up_blocks
from mirrorlab.t2i.settings import GanSettings, GeneratorSettings
from mirrorlab.training.devices import laid_out
from mirrorlab.training.registry import Unread

CELL_GAIN = 3.0
ImageLoss = Callable[[Tensor], Tensor]
"""[B], of images [B, 3, H, W]."""


class CodeStage(nn.Module):
    """A first stage in which each cell of the code draws its own patch of the map, and the rest of it adds to all."""

    def __init__(self, settings: GeneratorSettings, side: int, text: int, up_block: MakeUpBlock) -> None:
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

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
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


@register_generator("latent")
class LatentGenerator(Generator):
    reads = Decoder.reads | {"code", "prior"}
    draws_codes = True
    needs_words = False

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.prior = Prior(settings.prior, settings.code, text)
        self.decoder = Decoder(settings, size, text)
        self.noise_width = self.decoder.noise_width + settings.prior.sampling_steps * settings.code.width
        self.truncated_width = self.noise_width
        self.guidance = settings.prior.guidance

    def forward(self, text: TextFeatures, noise: Tensor) -> Generated:
        return self.steered(text, noise, None, 0.0)

    def steered(self, text: TextFeatures, noise: Tensor, loss: ImageLoss | None, strength: float) -> Generated:
        """With guidance by a `loss` on the decoded estimate of the code (Bansal et al. 2023).

        A correction goes down that loss's gradient, and has `strength` as its root mean square.
        """
        of_decoder, of_prior = self._split(noise)

        @torch.enable_grad()
        def steer(code: Tensor) -> Tensor:
            assert loss is not None
            probe = code.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(self.decoder.decode(probe, of_decoder).images[-1]).sum(), probe)
            return code - strength * code.shape[1] ** 0.5 * F.normalize(gradient, dim=1)

        code, word_maps = self.prior.sample(text, of_prior, self.guidance, steer if strength else None)
        return replace(self.decoder.decode(code, of_decoder), attention=[word_maps])

    def sample_for_training(self, text: TextFeatures) -> Generated:
        """Cheaper than `sample`, and with a short path for the gradient to the prior."""
        of_decoder, of_prior = self._split(self.noise_for(len(text.sentence), text.sentence.device))
        code, word_maps = self.prior.sample_for_training(text, of_prior[:, 0])
        return replace(self.decoder.decode(code, of_decoder), attention=[word_maps])

    def _split(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The decoder's noise, and the prior's [B, steps, K]."""
        own = self.decoder.noise_width
        return noise[:, :own], noise[:, own:].unflatten(1, (-1, self.settings.code.width))

    def with_guidance(self, guidance: float) -> Self:
        guided = copy.copy(self)
        guided.guidance = guidance
        return guided

    @classmethod
    def sizes(cls, settings: GeneratorSettings, size: int) -> list[int]:
        return Decoder.sizes(settings, size)

    @classmethod
    def reads_words(cls, settings: GeneratorSettings) -> bool:
        return True

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        Decoder.check(settings, size)
        if settings.generator.prior.width % HEAD_WIDTH:
            raise InputError(f"t2i.generator.prior.width must be a multiple of {HEAD_WIDTH}, the width of a head.")

    @classmethod
    def unread(cls, settings: GeneratorSettings) -> Iterator[Unread]:
        yield from Decoder.unread(settings)
        yield "the cells of a code have no padding", ("tiled_mask",)
