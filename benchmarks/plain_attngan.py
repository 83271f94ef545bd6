"""AttnGAN's training step, written as the paper and the official code state it, with no regard for speed.

It is the baseline of train_step.py, and the oracle that the tuned step is held to. It shares no code with mirrorlab.
Two things differ from the official code, at the same cost: the padding mask is right, and Inception's input and
features are standardised.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NOISE = 100
CONDITION = 100
GAMMAS = (4.0, 5.0, 10.0)
LAMBDA = 5.0


class Gate(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        half = features.shape[1] // 2
        return features[:, :half] * torch.sigmoid(features[:, half:])


def conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def up_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=2), conv(inputs, 2 * outputs), nn.BatchNorm2d(2 * outputs), Gate())


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        gated = conv(width, 2 * width), nn.BatchNorm2d(2 * width), Gate()
        super().__init__(*gated, conv(width, width), nn.BatchNorm2d(width))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) + features


class Refinement(nn.Module):
    def __init__(self, width: int, text: int) -> None:
        super().__init__()
        self.to_words = nn.Conv1d(text, width, 1, bias=False)
        self.rest = nn.Sequential(Residual(2 * width), Residual(2 * width), up_block(2 * width, width))

    def forward(self, hidden: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        words = self.to_words(words)  # [B, C, T]
        scores = torch.bmm(hidden.flatten(2).transpose(1, 2).contiguous(), words)
        attention = scores.masked_fill(~mask[:, None], -torch.inf).softmax(dim=2).transpose(1, 2).contiguous()
        return self.rest(torch.cat([hidden, torch.bmm(words, attention).view_as(hidden)], dim=1))


class Generator(nn.Module):
    def __init__(self, width: int, text: int) -> None:
        super().__init__()
        self.moments = nn.Sequential(nn.Linear(text, 4 * CONDITION), Gate())
        self.first = nn.Sequential(
            nn.Linear(CONDITION + NOISE, 512 * width, bias=False),
            nn.BatchNorm1d(512 * width),
            Gate(),
            nn.Unflatten(1, (16 * width, 4, 4)),
            *(up_block(width << n, width << n - 1) for n in (4, 3, 2, 1)),
        )
        self.later = nn.ModuleList(Refinement(width, text) for _ in range(2))
        self.to_rgb = nn.ModuleList(conv(width, 3) for _ in range(3))

    def forward(self, noise: Tensor, sentence: Tensor, words: Tensor, mask: Tensor) -> tuple[list[Tensor], Tensor]:
        mean, log_variance = self.moments(sentence).chunk(2, dim=1)
        condition = mean + noise[:, NOISE:] * (log_variance / 2).exp()
        hidden = [self.first(torch.cat([condition, noise[:, :NOISE]], dim=1))]
        for stage in self.later:
            hidden.append(stage(hidden[-1], words, mask))
        kl = -0.5 * (1 + log_variance - mean**2 - log_variance.exp()).mean()
        return [to_rgb(features).tanh() for to_rgb, features in zip(self.to_rgb, hidden, strict=True)], kl


def leaky(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.LeakyReLU(0.2, inplace=True))


class Discriminator(nn.Module):
    def __init__(self, stage: int, width: int, text: int) -> None:
        super().__init__()
        widths = [width << n for n in range(4 + stage)]
        self.encode = nn.Sequential(
            nn.Conv2d(3, width, 4, 2, 1, bias=False),
            nn.LeakyReLU(0.2, inplace=True),
            *(leaky(nn.Conv2d(*pair, 4, 2, 1, bias=False)) for pair in pairwise(widths)),
            *(leaky(conv(*pair)) for pair in pairwise(reversed(widths[3:]))),
        )
        self.joint = leaky(conv(8 * width + text, 8 * width))
        self.alone = nn.Conv2d(8 * width, 1, 4)
        self.paired = nn.Conv2d(8 * width, 1, 4)

    def loss(self, code: Tensor, sentence: Tensor | None, real: bool) -> Tensor:
        if sentence is None:
            logits = self.alone(code)
        else:
            logits = self.paired(self.joint(torch.cat([code, sentence[..., None, None].repeat(1, 1, 4, 4)], dim=1)))
        return F.binary_cross_entropy(logits.sigmoid(), torch.full_like(logits, real))


class ImageEncoder(nn.Module):
    """On a frozen Inception-v3 that returns the maps of Mixed_6e and Mixed_7c."""

    def __init__(self, inception: nn.Module, text: int) -> None:
        super().__init__()
        self.inception = inception
        self.to_regions = nn.Conv2d(768, text, 1, bias=False)
        self.to_whole = nn.Linear(768 + 2048, text)
        self.eval().requires_grad_(False)

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (F.interpolate(pictures, 299, mode="bilinear") + 1) / 2
        mean, deviation = (pixels.new_tensor(self.inception.pretrained_cfg[key]) for key in ("mean", "std"))
        maps = self.inception((pixels - mean[:, None, None]) / deviation[:, None, None])
        regions = F.layer_norm(maps[0].movedim(1, -1), (768,)).movedim(-1, 1)
        pooled = [F.layer_norm(level.mean(dim=(2, 3)), level.shape[1:2]) for level in maps]
        return self.to_regions(regions), self.to_whole(torch.cat(pooled, dim=1))


def both_ways(scores: Tensor) -> Tensor:
    targets = torch.arange(len(scores), device=scores.device)
    return F.cross_entropy(GAMMAS[2] * scores, targets) + F.cross_entropy(GAMMAS[2] * scores.T, targets)


def damsm(regions: Tensor, whole: Tensor, sentence: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    """Caption by caption, against every image."""
    regions = regions.flatten(2)  # [B, D, R]
    columns = []
    for caption, length in zip(words, mask.sum(dim=1).tolist(), strict=True):
        caption = caption[None, :, :length].repeat(len(regions), 1, 1)  # [B, D, T]
        over_words = torch.bmm(regions.transpose(1, 2).contiguous(), caption).softmax(dim=2)
        attention = (GAMMAS[0] * over_words.transpose(1, 2).contiguous()).softmax(dim=2)
        context = torch.bmm(regions, attention.transpose(1, 2).contiguous())
        columns.append((GAMMAS[1] * F.cosine_similarity(context, caption, dim=1)).exp().sum(dim=1).log())
    return both_ways(torch.stack(columns, dim=1)) + both_ways(F.normalize(whole) @ F.normalize(sentence).T)


class Training:
    def __init__(self, generator: Generator, discriminators: Sequence[Discriminator], encoder: ImageEncoder) -> None:
        self.generator = generator
        self.discriminators = discriminators
        self.encoder = encoder
        self.optimisers = [torch.optim.Adam(n.parameters(), 2e-4, (0.5, 0.999)) for n in (*discriminators, generator)]
        self.average = [weight.detach().clone() for weight in generator.parameters()]

    def step(self, real: Tensor, noise: Tensor, sentence: Tensor, words: Tensor, mask: Tensor) -> dict[str, float]:
        """`words` are [B, D, T]. Every gradient stays in place until its network's next turn."""
        fakes, kl = self.generator(noise, sentence, words, mask)
        judging = 0.0
        for judge, optimiser, fake in zip(self.discriminators, self.optimisers, fakes, strict=False):
            judge.zero_grad()
            on_real = judge.encode(F.avg_pool2d(real, real.shape[-1] // fake.shape[-1]))
            on_fake = judge.encode(fake.detach())
            loss = (judge.loss(on_real, None, True) + judge.loss(on_real, sentence, True)) / 2
            refused = judge.loss(on_fake, None, False) + judge.loss(on_fake, sentence, False)
            loss = loss + (refused + judge.loss(on_real[:-1], sentence[1:], False)) / 3
            loss.backward()
            optimiser.step()
            judging += loss.item()
        self.generator.zero_grad()
        loss = kl
        for judge, fake in zip(self.discriminators, fakes, strict=True):
            code = judge.encode(fake)
            loss = loss + judge.loss(code, None, True) + judge.loss(code, sentence, True)
        loss = loss + LAMBDA * damsm(*self.encoder(fakes[-1]), sentence, words, mask)
        loss.backward()
        self.optimisers[-1].step()
        for average, weight in zip(self.average, self.generator.parameters(), strict=True):
            average.mul_(0.999).add_(weight.detach(), alpha=0.001)
        return {"discriminator": judging, "generator": loss.item()}
