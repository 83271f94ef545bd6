"""The prior draws an image's code from its caption, by flow matching (Lipman et al. 2022).

It learns to estimate the code from a point of the straight path x_t = (1 - t) noise + t code. Two networks read
that point. An MLP estimates the part for the whole image, by the sentence. A transformer estimates the cells, which
attend to each other and to the words. Where single words decide the whole image, the transformer estimates both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.models.latent.code import split_code
from mirrorlab.t2i.models.latent.options import CodeSettings, PriorSettings
from mirrorlab.training.distributed import drawn

HEAD_WIDTH = 32
FREQUENCIES = 16
MLP_BLOCKS = 3
MLP_DRAWS = 8  # of noise and time for each code: the MLP costs little beside the transformer
STEPS_BEFORE_GRADIENT = 3
LATEST_STOP = 0.6
LEAST_NOISE = 0.3
STEERED_AT = (0.75, 1.0)  # as shares of the sampling steps
TIME_POWER = 1.5  # times are uniform numbers to this power: the caption decides most while the noise is strong


def sinusoids(values: Tensor) -> Tensor:
    """[...] to [..., 2 FREQUENCIES], for values of about 0 to 1."""
    frequencies = torch.linspace(0, math.log(100), FREQUENCIES, device=values.device).exp()
    angles = values[..., None].float() * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


@dataclass(frozen=True)
class Caption:
    """As the prior reads it, once for all steps of sampling."""

    sentence: Tensor  # [B, D]
    keys_and_values: list[Tensor]  # of the words, for each block: [B, T, 2W]
    mask: Tensor  # [B, T]

    def dropped(self, rows: Tensor) -> "Caption":
        """With no text in the `rows` [B] that are true."""
        return Caption(self.sentence * ~rows[:, None], self.keys_and_values, self.mask & ~rows[:, None])

    def then_without_text(self) -> "Caption":
        """Twice the rows, for classifier-free guidance."""
        return Caption(
            torch.cat([self.sentence, torch.zeros_like(self.sentence)]),
            [words.repeat(2, 1, 1) for words in self.keys_and_values],
            torch.cat([self.mask, torch.zeros_like(self.mask)]),
        )


class Block(nn.Module):
    """One attention over the tokens and the words together, then an MLP that time and sentence scale and shift."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // HEAD_WIDTH
        self.from_tokens = nn.Linear(width, 3 * width)
        self.from_words = nn.Linear(width, 2 * width)
        self.from_heads = nn.Linear(width, width)
        self.modulation = nn.Linear(width, 2 * width)
        hidden, output = nn.Linear(width, 3 * width), nn.Linear(3 * width, width)
        self.mlp = nn.Sequential(hidden, nn.SiLU(), output)
        for layer in (self.modulation, self.from_heads, output):
            nn.init.normal_(layer.weight, std=0.1 / math.sqrt(layer.in_features))

    def forward(self, tokens: Tensor, condition: Tensor, words: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Of tokens [B, N, W]. Also returns the attention [B, heads, N, N + T], to whose logits `bias` is added."""
        width = tokens.shape[-1]
        queries, own = self.from_tokens(_normalised(tokens)).split([width, 2 * width], dim=-1)
        queries = rearrange(queries, "b n (h d) -> b h n d", h=self.heads)
        keys, values = rearrange(torch.cat([own, words], dim=1), "b n (two h d) -> two b h n d", two=2, h=self.heads)
        attention = torch.add(bias, queries @ keys.mT, alpha=HEAD_WIDTH**-0.5).softmax(dim=-1)
        tokens = tokens + self.from_heads(rearrange(attention @ values, "b h n d -> b n (h d)"))
        scale, shift = self.modulation(condition)[:, None].chunk(2, dim=-1)
        return tokens + self.mlp(torch.addcmul(shift, _normalised(tokens), 1 + scale)), attention


def _normalised(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, tokens.shape[-1:])


class WholeImageMlp(nn.Module):
    """Gives the velocity of the code's part for the whole image."""

    def __init__(self, width: int, code: CodeSettings, text: int) -> None:
        super().__init__()
        self.from_code = nn.Linear(code.width, width)
        self.from_condition = nn.Sequential(nn.Linear(text + 2 * FREQUENCIES, width), nn.SiLU())
        self.to_shifts = nn.Linear(width, MLP_BLOCKS * width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(MLP_BLOCKS)
        )
        self.to_velocity = nn.Linear(width, code.whole)

    def forward(self, noisy: Tensor, time: Tensor, sentence: Tensor) -> Tensor:
        """[..., K], [..., 1] and [..., D] to [..., whole]."""
        condition = self.from_condition(torch.cat([sentence, sinusoids(time[..., 0])], dim=-1))
        hidden = self.from_code(noisy) + condition
        for block, shift in zip(self.blocks, self.to_shifts(condition).chunk(MLP_BLOCKS, dim=-1), strict=True):
            hidden = hidden + block(_normalised(hidden) + shift)
        return self.to_velocity(hidden).to(noisy.dtype)


class Prior(nn.Module):
    def __init__(self, settings: PriorSettings, code: CodeSettings, text: int) -> None:
        super().__init__()
        self.settings = settings
        self.code = code
        width = settings.width
        self.mlp = WholeImageMlp(settings.mlp_width, code, text) if settings.mlp_width else None
        self.from_sentence = nn.Linear(text, width, bias=False)
        self.from_words = nn.Linear(text + 2 * FREQUENCIES, width)
        self.from_neighbours = nn.Conv1d(width, width, 5, padding=2)
        self.from_time = nn.Sequential(nn.Linear(2 * FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width))
        self.from_whole = nn.Linear(code.whole, width)
        self.from_cells = nn.Linear(code.channels, width)
        self.places = nn.Parameter(0.5 * torch.randn(1 + code.grid**2, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(settings.layers))
        self.to_whole = None if self.mlp else nn.Linear(width, code.whole)
        self.to_cells = nn.Linear(width, code.channels)

    def read(self, text: TextFeatures) -> Caption:
        """Each word also gets its position and its neighbours, from which "red" learns which thing it belongs to."""
        positions = sinusoids(torch.arange(text.mask.shape[1], device=text.mask.device) / 64)
        words = torch.cat([unit(text.words), positions.expand(len(text.mask), -1, -1)], dim=-1)
        words = self.from_words(words) * text.mask[..., None]  # [B, T, W]
        words = _normalised(words + F.silu(self.from_neighbours(words.mT).mT))
        return Caption(unit(text.sentence), [cast(Block, block).from_words(words) for block in self.blocks], text.mask)

    def forward(self, noisy: Tensor, time: Tensor, caption: Caption) -> tuple[Tensor, list[Tensor]]:
        """Its estimate of the code [B, K] at `time` [B, 1], and each block's attention."""
        estimate, attention = self._transformer(noisy, time, caption)
        if self.mlp is None:
            return estimate, attention
        whole = noisy[:, : self.code.whole] + (1 - time) * self.mlp(noisy, time, caption.sentence)
        return torch.cat([whole, estimate], dim=1), attention

    def _transformer(self, noisy: Tensor, time: Tensor, caption: Caption) -> tuple[Tensor, list[Tensor]]:
        whole, cells = split_code(noisy, self.code)
        condition = self.from_time(sinusoids(time[:, 0])) + self.from_sentence(caption.sentence)
        tokens = torch.cat([self.from_whole(whole)[:, None], self.from_cells(cells)], dim=1)
        tokens = tokens + self.places + condition[:, None]
        bias = F.pad(torch.where(caption.mask, 0.0, -torch.inf), (tokens.shape[1], 0))[:, None, None]
        condition = F.silu(condition)
        attention = []
        for block, words in zip(self.blocks, caption.keys_and_values, strict=True):
            tokens, of_block = block(tokens, condition, words, bias)
            attention.append(of_block)
        whole_too = [self.to_whole(tokens[:, 0])] if self.to_whole else []
        return torch.cat([*whole_too, self.to_cells(tokens[:, 1:]).flatten(1)], dim=1).to(noisy.dtype), attention

    def flow_loss(self, code: Tensor, text: TextFeatures) -> Tensor:
        """The squared error of the velocity (estimate - x_t) / (1 - t); for the transformer, capped near t = 1."""
        count, width = code.shape
        whole = self.code.whole if self.mlp else 0
        noise = drawn(lambda rows: torch.randn(rows, MLP_DRAWS, width, device=code.device), count)
        uniform = drawn(lambda rows: torch.rand(rows, MLP_DRAWS, 2, device=code.device), count)
        time = uniform[..., :1] ** TIME_POWER  # [B, draws, 1]
        dropped = uniform[..., 1] < self.settings.text_dropout
        noisy = torch.lerp(noise, code[:, None], time)
        caption = self.read(text)
        estimate, _ = self._transformer(noisy[:, 0], time[:, 0], caption.dropped(dropped[:, 0]))
        loss = ((estimate - code[:, whole:]) / (1 - time[:, 0]).clamp(min=LEAST_NOISE)).square().mean()
        if self.mlp is None:
            return loss
        velocity = self.mlp(noisy, time, caption.sentence[:, None] * ~dropped[..., None])
        return torch.lerp(loss, F.mse_loss(velocity, (code[:, None] - noise)[..., :whole]), whole / width)

    def errors(self, codes: Tensor, text: TextFeatures) -> Tensor:
        """[N]: half the summed squared error of its estimate of `codes` [P, K], under N / P captions for each.

        An image's captions get the same noise and time, so that their errors differ by the words alone.
        """
        count, width = codes.shape
        noise = drawn(lambda rows: torch.randn(rows, width, device=codes.device), count)
        time = drawn(lambda rows: torch.rand(rows, 1, device=codes.device), count) ** TIME_POWER * LATEST_STOP
        codes, noise, time = (one.repeat_interleave(len(text.mask) // count, dim=0) for one in (codes, noise, time))
        estimate, _ = self(torch.lerp(noise, codes, time), time, self.read(text))
        return (estimate - codes).square().sum(dim=1) / 2

    def guided(self, noisy: Tensor, time: float, caption: Caption, guidance: float) -> tuple[Tensor, list[Tensor]]:
        """As `forward`, with classifier-free guidance (Ho and Salimans 2022). `caption` is `then_without_text`."""
        estimates, attention = self(noisy.repeat(2, 1), noisy.new_full((2 * len(noisy), 1), time), caption)
        with_text, without = estimates.chunk(2)
        estimate = self._limited(torch.lerp(without, with_text, guidance), with_text)
        return estimate, [of_block[: len(noisy)] for of_block in attention]

    def _limited(self, guided: Tensor, unguided: Tensor) -> Tensor:
        """Rescaled as in Lin et al. 2023, but only past the `limit`. The whole image's part and the cells go apart."""
        if self.settings.limit is None:
            return guided
        parts = []
        for part in (slice(self.code.whole), slice(self.code.whole, None)):
            size, allowed = (code[:, part].square().mean(dim=1, keepdim=True).sqrt() for code in (guided, unguided))
            allowed = allowed.clamp(min=self.settings.limit)
            parts.append(guided[:, part] * (allowed / torch.maximum(size, allowed)))
        return torch.cat(parts, dim=1)

    def sample(
        self, text: TextFeatures, noises: Tensor, guidance: float, steer: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Codes, and their mean word maps, from noise [B, steps, K].

        Each step estimates the code, and moves along the path toward it. As in DDIM (Song et al. 2021), `eta` renews
        part of the noise, which lets early mistakes heal. `steer` corrects a few of the estimates.
        """
        steps = noises.shape[1]
        caption = self.read(text).then_without_text()
        eta = self.settings.eta
        code = torch.zeros_like(noises[:, 0])
        noise = noises[:, 0]
        maps = []
        for step in range(steps):
            time = (step / steps) ** TIME_POWER
            if step:
                noise = math.sqrt(1 - eta**2) * noise + eta * noises[:, step]
            noisy = torch.lerp(noise, code, time)
            code, attention = self.guided(noisy, time, caption, guidance)
            if steer and step in {math.ceil(share * steps) - 1 for share in STEERED_AT}:
                code = steer(code)
            noise = (noisy - time * code) / (1 - time)
            maps.append(self._word_maps(attention))
        return code, torch.stack(maps).mean(dim=0)

    def sample_for_training(self, text: TextFeatures, noise: Tensor) -> tuple[Tensor, Tensor]:
        """As in ReFL (Xu et al. 2023): go part of the way without gradient, and estimate the code there with it."""
        caption = self.read(text)
        stop = drawn(lambda rows: torch.rand(rows, 1, device=noise.device), len(noise)) * LATEST_STOP
        stride = stop / STEPS_BEFORE_GRADIENT
        noisy = noise
        with torch.no_grad():
            for step in range(STEPS_BEFORE_GRADIENT):
                estimate, _ = self(noisy, step * stride, caption)
                noisy = noisy + stride * (estimate - noisy) / (1 - step * stride)
        code, attention = self(noisy, stop, caption)
        return code, self._word_maps(attention)

    def _word_maps(self, attention: list[Tensor]) -> Tensor:
        """[B, T, grid, grid]: each cell's attention over the words, averaged over blocks and heads."""
        tokens = attention[0].shape[2]
        on_words = torch.stack(attention).float().mean(dim=(0, 2))[:, 1:, tokens:]
        return rearrange(F.normalize(on_words, p=1, dim=-1), "b (h w) t -> b t h w", h=self.code.grid)
