"""XMC-GAN (Zhang et al. 2021): blocks that noise, sentence and words modulate, and a contrastive discriminator."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.damsm import contrast
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.pooling import block_means
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.base.generator import Generated, Generator, Narrowing, register_generator
from mirrorlab.t2i.layers import attend, doublings, joined, scale_and_shift, seed_map
from mirrorlab.t2i.losses.adversarial import check_reads_sentence
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.losses.contrastive import HeadFeatures, cosine_contrast, real_features
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.devices import laid_out
from mirrorlab.training.distributed import gathered

SHARPNESS = 15.0
WORD_SCALES = (5.0, 5.0, 50.0)  # of attention, of the soft maximum over words, and of the logits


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
    attends = True
    Options = Narrowing

    def __init__(self, settings: Narrowing, size: int, text: int) -> None:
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


class _ResidualBlock(nn.Module):
    """Pooling after a 3x3 convolution is a strided 4x4 one, at less than half the products."""

    def __init__(self, inputs: int, outputs: int, halves: bool) -> None:
        super().__init__()
        self.first = spectral_norm(nn.Conv2d(inputs, outputs, 3, padding=1))
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        spectral_norm(self.second)
        self.shortcut = spectral_norm(nn.Conv2d(inputs, outputs, 1))
        self.halves = halves

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features if features.shape[1] == 3 else features.relu()).relu()
        if not self.halves:
            return self.shortcut(features) + self.second(hidden)
        kernel = block_means(self.second.weight)
        return self.shortcut(F.avg_pool2d(features, 2)) + F.conv2d(hidden, kernel, self.second.bias, 2, 1)


class ContrastiveHead(Head):
    """A projection discriminator, which also gives the image and region features of the contrastive losses."""

    serves = frozenset({"conditional", "interpolation", "siamese", "contrastive", "word_contrast", "picture_contrast"})

    def __init__(self, size: int, width: int, text: int) -> None:
        super().__init__()
        times = doublings(size)
        factors = [1, 2, 4, *[8] * (times - 4), 16][:times]
        widths = [3, *(width * factor for factor in factors), width * factors[-1]]
        blocks = [_ResidualBlock(*pair, halves=n < times) for n, pair in enumerate(pairwise(widths))]
        early = max(times - 2, min(2, times - 1))  # to 16x16 regions, or 8x8 in an image of 32 px or less
        self.body = nn.Sequential(*blocks[:early])
        self.rest = nn.Sequential(*blocks[early:], nn.ReLU())
        self.to_regions = spectral_norm(nn.Conv2d(widths[early], text, 1))
        self.verdict = spectral_norm(nn.Linear(widths[-1], 1))  # to the logit; stored weights have this name
        self.to_sentence = spectral_norm(nn.Linear(widths[-1], text))

    def forward(self, inputs: Tensor) -> Features:
        regions = self.body(inputs)
        return Features(self.rest(regions), self.to_regions(regions))

    def embed(self, features: Features) -> Tensor:
        return self.to_sentence(features.pooled)

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        projection = (self.embed(features) * F.normalize(sentence, dim=-1)).sum(dim=-1)
        return 16 * (self.verdict(features.pooled)[:, 0] + projection)  # a sum over the 4x4 map


@register_discriminator("contrastive")
class XMCGANDiscriminator(Discriminator):
    serves = ContrastiveHead.serves

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return [ContrastiveHead(size, self.settings.width, text) for size in sizes]


def word_contrast(step: GanStep, heads: HeadFeatures) -> Tensor:
    """Equations 8 and 9: each word against the discriminator's regions that it attends to."""
    words = F.normalize(gathered(step.text.words), dim=-1)
    mask = gathered(step.text.mask)
    losses = []
    for _, features in heads:
        assert features.regions is not None
        regions = F.normalize(features.regions.movedim(1, -1).flatten(1, 2), dim=-1)  # [P, R, D]
        similarity = words.flatten(0, 1) @ regions.mT  # [P, C T, R]
        attention = (WORD_SCALES[0] * similarity).softmax(dim=2)
        relevance = (attention * similarity).sum(dim=2) / (attention @ regions).norm(dim=2).clamp(min=1e-6)
        relevance = (WORD_SCALES[1] * relevance).unflatten(1, mask.shape).masked_fill(~mask, -torch.inf)
        losses.append(contrast(WORD_SCALES[2] / WORD_SCALES[1] * relevance.logsumexp(dim=2), step.batch.alike) / 2)
    return total(losses)


@d_loss("word_contrast", check_reads_sentence, reads_words=True)
def d_word_contrast(step: GanStep) -> Tensor:
    return word_contrast(step, real_features(step, "word_contrast"))


@g_loss("word_contrast", check_reads_sentence, reads_words=True, trained_by="word_contrast")
def g_word_contrast(step: GanStep) -> Tensor:
    return word_contrast(step, step.g_features("word_contrast"))


@g_loss("picture_contrast")
def g_image_contrast(step: GanStep) -> Tensor:
    """A generated image should be nearest to the real one of its caption, for discriminator and backbone."""
    pairs = zip(step.g_features("picture_contrast"), real_features(step, "picture_contrast"), strict=True)
    losses = [cosine_contrast(step, fake.pooled, real.pooled.detach()) for (_, fake), (_, real) in pairs]
    return total([*losses, cosine_contrast(step, step.fake.features.pooled, step.real.features.pooled)])
