"""GAN-INT-CLS (Reed et al. 2016): DCGAN with the text joined to its latent vector, and interpolated captions."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Conditioned, Generated, Generator, Residual, conditioning, register_generator
from mirrorlab.t2i.layers import conv3x3, doublings, rectified, seed_map
from mirrorlab.t2i.losses.adversarial import g_conditional
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.t2i.step import GanStep
from mirrorlab.training import distributed


class Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(width // 4, 1)
        self.residual = nn.Sequential(
            rectified(nn.Conv2d(width, narrow, 1, bias=False), narrow),
            rectified(conv3x3(narrow, narrow), narrow),
            conv3x3(narrow, width),
            BatchNorm(width),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.residual(features)


@register_generator("transposed")
class DCGANGenerator(Generator):
    """At most four doublings, so larger images start from a larger map. The first maps get residual blocks."""

    kernel = 4
    biased = False

    class Options(Conditioned, Residual):
        pass

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        times = min(doublings(size), 4)
        self.side = size >> times
        widths = [*(settings.widths[0] << n for n in reversed(range(times))), 3]
        self.conditioning = conditioning(settings, text)
        self.linear = nn.Linear(settings.noise + settings.condition, widths[0] * self.side**2, bias=self.biased)
        self.paint = nn.Sequential()  # the upsampling layers; stored weights have this name
        for n, width in enumerate(widths[:-1]):
            norm = BatchNorm(width)
            odd = self.kernel % 2
            if self.biased:
                norm.register_parameter("weight", None)
            residual = [Bottleneck(width)] if n < settings.residual_blocks else []
            double = nn.ConvTranspose2d(width, widths[n + 1], self.kernel, 2, 1 + odd, odd, bias=self.biased)
            self.paint.extend(nn.Sequential(norm, *residual, nn.ReLU(), double))
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.normal_(weight, 0, 0.02)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        hidden = seed_map(self.linear(torch.cat([latent, condition.sample], dim=1)), self.side)
        return Generated([self.paint(hidden).tanh()], condition=condition)


@g_loss("interpolation", trained_by="conditional", from_text=True)
def g_interpolation(step: GanStep) -> Tensor:
    """GAN-INT: images generated from halfway between two captions should pass too. They get the words of both."""
    text = step.text
    part = distributed.local_slice(step.batch.alike.shape[1])
    sentence, words, mask = (distributed.gathered(rows).roll(1, 0)[part] for rows in vars(text).values())
    between = TextFeatures(
        (text.sentence + sentence) / 2, torch.cat([text.words, words], dim=1), torch.cat([text.mask, mask], dim=1)
    )
    return g_conditional(replace(step, text=between))
