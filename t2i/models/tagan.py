"""TAGAN (Nam, Kim and Kim 2018): an encoder and a decoder edit the image, and each word makes its own discriminator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.base.extra_input import ConditionalGenerator, Editing, Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Conditioned, Generated, Residual, conditioning, register_generator
from mirrorlab.t2i.layers import RectifiedResidual, conv3x3, doublings, joined, rectified
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.ops.convolutions import Convolution, UpConvolution
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.devices import laid_out
from mirrorlab.training.options import Ignored
from mirrorlab.training.settings import Width

SCALES = 3  # of the discriminator's features


@dataclass(frozen=True)
class Source:
    images: Tensor  # [B, 3, H, W]
    regions: Tensor  # [B, h w, C], by the backbone
    described: TextFeatures | None  # in training, their own captions


@register_generator("text-adaptive")
class TAGANGenerator(ConditionalGenerator[Source]):
    """`widths` are the encoder's channels at each halving of the side. It has no latent vector.

    Our addition: the backbone's regions, multiplied by the sentence, tell the change where the named thing is.
    """

    needs = "picture"
    command = "edit"
    takes = ("trunk",)

    class Options(Conditioned, Residual, Editing):
        noise: Ignored[Width] = 100
        categorical: Ignored[bool] = False

    def __init__(self, settings: Options, size: int, text: int, backbone: Backbone) -> None:
        regions = backbone.probe().regions.shape[-1]
        super().__init__(settings, size, text)
        widths = settings.widths
        self.conditioning = conditioning(settings, text)
        halvings = (rectified(Convolution(*pair, 4, 2), pair[1]) for pair in pairwise(widths))
        self.encoder = nn.Sequential(conv3x3(3, widths[0]), nn.ReLU(), *halvings)
        self.from_regions = nn.Linear(regions, widths[-1])
        self.from_sentence = nn.Linear(text, widths[-1])
        residuals = (RectifiedResidual(widths[-1]) for _ in range(settings.residual_blocks))
        self.change = nn.Sequential(
            rectified(conv3x3(widths[-1] + settings.condition, widths[-1]), widths[-1]), *residuals
        )
        doubling = (rectified(UpConvolution(*pair), pair[1]) for pair in pairwise(widths[::-1]))
        self.decoder = nn.Sequential(*doubling, conv3x3(widths[0], 3), nn.Tanh())

    def prompt(self, inputs: PromptInputs) -> Prompt[Source]:
        described = inputs.read(inputs.described) if inputs.described else None
        return inputs.prompt(Source(inputs.images_to_edit(), inputs.to_edit().regions, described))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        condition = self.conditioning(text.sentence, noises[0])
        source = self.extra(text)
        encoded = self.encoder(laid_out(source.images))
        named = self.from_regions(source.regions) * self.from_sentence(text.sentence)[:, None]
        named = rearrange(named, "b (h w) c -> b c h w", h=math.isqrt(named.shape[1]))
        named = laid_out(F.interpolate(named, encoded.shape[-2:], mode="bilinear"))
        change = self.change(joined(encoded + named, condition.sample))
        return Generated([self.decoder(encoded + change)], condition=condition)


class TextAdaptiveHead(Head):
    """Its `regions` are the mean features of its last layers, side by side: [B, C, 1, 1]."""

    serves = frozenset({"unconditional", "local"})

    def __init__(self, size: int, width: int, text: int) -> None:
        super().__init__()
        widths = [3, *(width << min(n, 3) for n in range(max(doublings(size), 1)))]
        halvings = (spectral_norm(Convolution(*pair, 4, 2, bias=True)) for pair in pairwise(widths))
        self.body = nn.Sequential(*(nn.Sequential(halving, nn.LeakyReLU(0.2)) for halving in halvings))
        self.widths = widths[1:][-SCALES:]
        self.to_local = nn.ModuleList(
            nn.Sequential(spectral_norm(conv3x3(n, n)), nn.LeakyReLU(0.2)) for n in self.widths
        )
        self.to_filters = nn.ModuleList(nn.Linear(text, n + 1) for n in self.widths)
        self.to_scales = nn.Linear(text, len(self.widths))
        self.to_logit = nn.Linear(16 * widths[-1], 1)

    def forward(self, inputs: Tensor) -> Features:
        maps = [inputs]
        for layer in self.body.children():
            maps.append(layer(maps[-1]))
        levels = zip(self.to_local, maps[-len(self.widths) :], strict=True)
        return Features(
            maps[-1], torch.cat([local(level).mean(dim=(2, 3), keepdim=True) for local, level in levels], 1)
        )

    def unconditional(self, features: Features) -> Tensor:
        return self.to_logit(features.last.flatten(1))

    def by_word(self, features: Features, text: TextFeatures) -> Tensor:
        """[B]: the log-probability, not the logit, that the image shows the caption's attributes.

        Each word gives a logistic classifier for each scale. The words' verdicts are multiplied, each to the power of
        its attention, which is its likeness to the mean word.
        """
        assert features.regions is not None
        levels = zip(self.to_filters, features.regions.flatten(1).split(self.widths, dim=1), strict=True)
        logits = torch.cat(
            [to_filter(text.words) @ F.pad(level, (0, 1), value=1)[..., None] for to_filter, level in levels], 2
        )
        of_words = (F.logsigmoid(logits.float()) + self.to_scales(text.words).float().log_softmax(dim=2)).logsumexp(
            dim=2
        )
        mean = text.words.sum(dim=1, keepdim=True) / text.mask.sum(dim=1)[:, None, None]
        likeness = (text.words * mean).sum(dim=2) / text.words.shape[-1] ** 0.5
        return (likeness.masked_fill(~text.mask, -torch.inf).softmax(dim=1) * of_words).sum(dim=1)


@register_discriminator("text-adaptive")
class TextAdaptiveDiscriminator(Discriminator):
    serves = TextAdaptiveHead.serves

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return [TextAdaptiveHead(size, self.settings.width, text) for size in sizes]


def _with_own_captions(step: GanStep) -> Prompt[Source]:
    assert isinstance(step.text, Prompt)
    own = step.text.extra.described
    return Prompt(own.sentence, own.words, own.mask, step.text.extra)


@d_loss("local", only_for=TAGANGenerator, reads_words=True)
def d_local(step: GanStep) -> Tensor:
    """A real image shows its own caption's attributes, and not those of the edit's, where that differs."""
    own, edited = map(step.networks.generator.normalised, (_with_own_captions(step), step.text))
    differs = (own.sentence - edited.sentence).abs().amax(dim=1) > 1e-3
    losses = []
    for head, real, _ in step.d_features("local"):
        wrong = (-head.by_word(real, edited).clamp(max=-1e-6).expm1()).log()
        losses.append(-(head.by_word(real, own) + wrong * differs).mean() / 2)
    return total(losses)


@g_loss("local", only_for=TAGANGenerator, reads_words=True, trained_by="local")
def g_local(step: GanStep) -> Tensor:
    text = step.networks.generator.normalised(step.text)
    return total(-head.by_word(fake, text).mean() for head, fake in step.g_features("local"))


@g_loss("identity", only_for=TAGANGenerator)
def reconstruction(step: GanStep) -> Tensor:
    """With its own caption, an image should stay as it is."""
    return F.l1_loss(step.networks.generator.sample(_with_own_captions(step)).images[-1].float(), step.batch.images)
