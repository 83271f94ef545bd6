"""TDANet (Zhang et al. 2020): fills a hole with what the caption names and the rest of the image does not show.

Its dual attention has two paths. The inpainting path attends to the words that fit the visible part least. In
training, an auxiliary path attends to those that fit the hidden part best, and the two paths' latent distributions
are drawn together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import ConditionalGenerator, Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, Residual, register_generator
from mirrorlab.t2i.layers import RectifiedResidual, conv3x3, joined, rectified
from mirrorlab.t2i.models.modulated import ModulatedUpBlock
from mirrorlab.t2i.ops.convolutions import Convolution
from mirrorlab.training.devices import laid_out


@dataclass(frozen=True)
class Damaged:
    images: Tensor  # [B, 3, H, W]; only the auxiliary path sees what is in the holes
    holes: Tensor  # [B, 1, H, W]; 1 where they are to be filled


@register_generator("dual-attention")
class TDANetGenerator(ConditionalGenerator[Damaged]):
    """`widths` are the encoder's channels at each halving of the side."""

    needs = "hole"
    attends = True
    command = "edit --mask"
    conditions = 0
    own_losses = ("dual_kl", "auxiliary")
    Options = Residual

    def __init__(self, settings: Residual, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = settings.widths
        deepest = widths[-1]
        style = text + settings.noise
        halvings = (rectified(Convolution(*pair, 4, 2), pair[1]) for pair in pairwise(widths))
        self.encoder = nn.Sequential(conv3x3(4, widths[0]), nn.ReLU(), *halvings)
        self.to_query = nn.Conv2d(deepest, text, 1)
        self.to_prior, self.to_posterior = (nn.Linear(deepest + text, 2 * settings.noise) for _ in range(2))
        residuals = (RectifiedResidual(deepest) for _ in range(settings.residual_blocks))
        self.fusion = nn.Sequential(rectified(nn.Conv2d(deepest + style, deepest, 1, bias=False), deepest), *residuals)
        self.decoder = nn.ModuleList(ModulatedUpBlock(*pair, False, style, None) for pair in pairwise(widths[::-1]))
        self.to_rgb = conv3x3(widths[0], 3)

    def prompt(self, inputs: PromptInputs) -> Prompt[Damaged]:
        images = inputs.images_to_edit()
        assert inputs.holes is not None
        return inputs.prompt(Damaged(images, inputs.holes))

    def _path(self, images: Tensor, shown: Tensor, text: TextFeatures, inpaints: bool) -> tuple[Tensor, Tensor, Normal]:
        """Of the `shown` part: its features [B, C, h, w], the attended words [B, D], and the latent distribution."""
        features = self.encoder(laid_out(torch.cat([images * shown, shown], dim=1)))
        fits = self.to_query(features).flatten(2).mT @ text.words.mT / text.words.shape[-1] ** 0.5  # [B, h w, T]
        present = F.max_pool2d(shown, shown.shape[-1] // features.shape[-1]).flatten(1)[..., None]
        best = (fits.float() + 1e4 * (present - 1)).amax(dim=1)  # each word's best fit to a shown place
        weights = (-best if inpaints else best).masked_fill(~text.mask, -torch.inf).softmax(dim=1)
        words = (weights[..., None] * text.words).sum(dim=1)
        layer = self.to_prior if inpaints else self.to_posterior
        mean, deviation = layer(torch.cat([features.mean(dim=(2, 3)), words], dim=1)).float().chunk(2, dim=1)
        return features, words, Normal(mean, F.softplus(deviation) + 1e-3, validate_args=False)

    def _decode(self, features: Tensor, words: Tensor, latent: Tensor, damaged: Damaged) -> Tensor:
        style = torch.cat([words, latent], dim=1)
        hidden = self.fusion(joined(features, style))
        for block in self.decoder:
            hidden = block(hidden, style, None)
        return torch.where(damaged.holes > 0, self.to_rgb(hidden).tanh().to(damaged.images.dtype), damaged.images)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        damaged = self.extra(text)
        features, words, prior = self._path(damaged.images, 1 - damaged.holes, text, inpaints=True)
        filled = laid_out(self._decode(features, words, prior.mean + prior.stddev * latent, damaged))
        if not self.training:
            return Generated([filled])
        _, hidden_words, posterior = self._path(damaged.images, damaged.holes, text, inpaints=False)
        redrawn = self._decode(features, hidden_words, posterior.mean + posterior.stddev * latent, damaged)
        standard = Normal(torch.zeros_like(latent), torch.ones_like(latent), validate_args=False)
        divergence = kl_divergence(posterior, prior) + kl_divergence(posterior, standard)
        return Generated(
            [filled], losses={"dual_kl": divergence.mean(), "auxiliary": F.l1_loss(redrawn, damaged.images)}
        )
