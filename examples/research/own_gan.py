"""A generator and a discriminator of one's own, with a setting that own_gan.toml sweeps against dmgan-fast.

mirrorlab experiment own_gan.toml --plugin own_gan.py
"""

import torch
from torch import Tensor, nn

import mirrorlab


@mirrorlab.register_generator("shuffle")
class ShuffleGenerator(mirrorlab.Generator):
    """Upsamples by pixel shuffles. Keyword-only arguments are settings: t2i.generator.options.shuffle.channels."""

    def __init__(self, settings, size: int, text: int, *, channels: int = 32) -> None:
        super().__init__(settings, size, text)
        layers = [nn.Linear(settings.noise + text, channels * 16), nn.Unflatten(1, (channels, 4, 4))]
        for _ in range((size // 4).bit_length() - 1):
            layers += [nn.BatchNorm2d(channels), nn.ReLU(), nn.Conv2d(channels, 4 * channels, 3, padding=1)]
            layers += [nn.PixelShuffle(2)]
        self.layers = nn.Sequential(*layers, nn.ReLU(), nn.Conv2d(channels, 3, 3, padding=1), nn.Tanh())

    def generate(self, text, latent: Tensor, noises) -> mirrorlab.Generated:
        return mirrorlab.Generated([self.layers(torch.cat([latent, text.sentence], dim=1))])


class ProjectionHead(mirrorlab.Head):
    def __init__(self, size: int, width: int, text: int) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for halving in range((size // 4).bit_length() - 1):
            self.body.extend([nn.Conv2d(width if halving else 3, width, 4, 2, 1), nn.LeakyReLU(0.2)])
        self.to_logit = nn.Linear(16 * width, 1)
        self.to_text = nn.Linear(16 * width, text)

    def unconditional(self, features) -> Tensor:
        return self.to_logit(features.last.flatten(1))

    def conditional(self, features, sentence: Tensor) -> Tensor:
        return (self.to_text(features.last.flatten(1)) * sentence).sum(dim=1)


@mirrorlab.register_discriminator("projection")
class ProjectionDiscriminator(mirrorlab.Discriminator):
    def make_heads(self, sizes: list[int], text: int, probe) -> list[ProjectionHead]:
        return [ProjectionHead(size, self.settings.width, text) for size in sizes]
