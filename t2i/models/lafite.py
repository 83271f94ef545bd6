"""LAFITE (Zhou et al. 2022): StyleGAN2, conditioned in every layer on a vector of CLIP's space.

In that space an image lies near its caption. So a noisy embedding of the image can stand in for the caption, and the
generator learns without any: the paper's language-free mode.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Annotated, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.examples import ANY_IMAGE
from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.base.generator import Generated, Narrowing, register_generator
from mirrorlab.t2i.base.on_clip import AVERAGED, Centring, ClipConditionedGenerator
from mirrorlab.t2i.base.stages import RunData, StepAt, Uncaptioned
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.losses.contrastive import HeadFeatures, real_features
from mirrorlab.t2i.models.stylegan import Mapped
from mirrorlab.t2i.models.stylegan2 import (
    EqualisedConvolution,
    EqualisedLinear,
    Mapping,
    ResidualBody,
    activated,
    doubled,
    path_length,
    widths_at,
)
from mirrorlab.t2i.settings import DiscriminatorOptions, GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.devices import laid_out
from mirrorlab.training.distributed import drawn, gathered
from mirrorlab.training.options import OnlyIf
from mirrorlab.training.settings import Fraction, PositiveFactor

CAPTION_NOISE = 0.1  # the share of a random direction in a caption's embedding
TEMPERATURE = 0.5
MOST_CHANNELS = 512


class StyledLayer(nn.Module):
    """A modulated convolution. Its style comes from w and from the text, which passes two layers of its own."""

    def __init__(self, inputs: int, outputs: int, style: int, text: int, rate: float, to_rgb: bool = False) -> None:
        super().__init__()
        self.to_rgb = to_rgb
        self.from_text = Mapping([text, style, style], rate)
        self.affine = EqualisedLinear(2 * style, inputs, bias=1.0)
        self.convolution = EqualisedConvolution(inputs, outputs, 1 if to_rgb else 3)

    def forward(self, hidden: Tensor, styles: Iterator[Tensor], sentence: Tensor) -> Tensor:
        scales = self.affine(torch.cat([self.from_text(sentence), next(styles)], dim=1))
        hidden = self.convolution.modulated(hidden, scales, demodulate=not self.to_rgb)
        return hidden if self.to_rgb else activated(hidden)


@register_generator("clip-styled")
class LAFITEGenerator(ClipConditionedGenerator):
    """`Generated.code` holds w, once for each layer."""

    class Options(Centring, Mapped, Narrowing):
        language_free: bool = False
        """LAFITE learns without captions: a noisy embedding of each image stands in for its caption's."""
        image_noise: Annotated[
            Fraction, OnlyIf(attrgetter("language_free"), "that needs t2i.generator.language_free=true")
        ] = 0.75
        """The share of a random direction in the image embedding that `language_free` uses."""
        mapping_rate: PositiveFactor = 0.01
        """A factor on the learning rate of LAFITE's mapping network, and of the layers that read the text."""

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = widths_at(size, settings.widths[0], settings.max_width)
        style = settings.noise
        self.mapping = Mapping([style] * (settings.mapping_layers + 1), settings.mapping_rate)
        styled = partial(StyledLayer, style=style, text=text, rate=settings.mapping_rate)
        self.constant = nn.Parameter(torch.randn(1, widths[0], 4, 4))
        self.first = styled(widths[0], widths[0])
        self.blocks = nn.ModuleList(
            nn.ModuleList(styled(inputs, after) for inputs in (before, after)) for before, after in pairwise(widths)
        )
        self.to_rgb = nn.ModuleList(styled(width, 3, to_rgb=True) for width in widths)
        self.layers = sum(isinstance(layer, StyledLayer) for layer in self.modules())

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        sentence = unit(text.sentence)
        code = self.mapping(unit(latent))[:, None].repeat(1, self.layers, 1)  # [B, layers, W]
        styles = iter(code.unbind(dim=1))
        hidden = self.first(laid_out(self.constant.expand(len(code), -1, -1, -1)), styles, sentence)
        image = self.to_rgb[0](hidden, styles, sentence)
        for block, to_rgb in zip(self.blocks, self.to_rgb[1:], strict=True):
            hidden = doubled(hidden)
            for layer in block.children():
                hidden = layer(hidden, styles, sentence)
            image = doubled(image) + to_rgb(hidden, styles, sentence)
        image = image.float()
        return Generated([image if self.training else image.clamp(-1, 1)], code=code)

    @classmethod
    def learns_from_captions(cls, settings: Options) -> bool:
        return not settings.language_free

    def mean_sentence(self, run: RunData) -> Tensor:
        """Without captions, the embedding of "a photo" stands in for their mean."""
        if not self.settings.language_free:
            return super().mean_sentence(run)
        train = run.pairs("train")
        text = Text.encode([ANY_IMAGE], train.vocabulary, train.max_words, train.device)
        return run.components.trained("text_encoder")(text).sentence[0]

    def make_step(self, plain: StepAt, run: RunData, settings: GanSettings, uncaptioned: Uncaptioned) -> StepAt:
        conditioned = self._from_images(run) if self.settings.language_free else _from_captions
        return torch.no_grad()(lambda number: conditioned(plain(number)))

    @torch.no_grad()
    def _from_images(self, run: RunData) -> Callable[[GanStep], GanStep]:
        """Where embeddings are centred, those of images move from their own mean to that of captions."""
        features = run.features(run.components.trained("trunk"), "train")
        embed = run.components.trained("damsm").to_whole
        origin: Tensor | float = 0.0
        target: Tensor | float = 0.0
        if self.settings.centred:
            origin = embed(features.at(run.pairs("train").spread(AVERAGED)).pooled).mean(dim=0)
            target = self.centre

        def conditioned(step: GanStep) -> GanStep:
            sentence = target + perturbed(embed(features(step.batch).pooled) - origin, self.settings.image_noise)
            distinct = replace(step.batch, alike=torch.zeros_like(step.batch.alike))  # no caption makes two alike
            return _conditioned_on(sentence, replace(step, batch=distinct))

        return conditioned


def _from_captions(step: GanStep) -> GanStep:
    return _conditioned_on(perturbed(step.text.sentence, CAPTION_NOISE), step)


def _conditioned_on(sentence: Tensor, step: GanStep) -> GanStep:
    return replace(step, text=replace(step.text, sentence=sentence))


def perturbed(embeddings: Tensor, share: float) -> Tensor:
    """[B, D], each mixed with a random direction. The results have a mean square of 1."""
    noise = drawn(lambda rows: torch.randn(rows, embeddings.shape[1], device=embeddings.device), len(embeddings))
    return unit(torch.lerp(unit(embeddings.to(noise.dtype)), unit(noise), share))


class ProjectionHead(Head):
    """The logit that the image is real, plus the inner product of the image's embedding and the text's."""

    serves = frozenset({"conditional", "r1", "text_contrast"})

    def __init__(self, widths: list[int], text: int) -> None:
        super().__init__()
        self.body = ResidualBody(widths)
        self.to_logit = EqualisedLinear(widths[0], 1)
        self.to_sentence = EqualisedLinear(widths[0], text)

    def forward(self, inputs: Tensor) -> Features:
        return Features(self.body(inputs)[..., None, None])

    def embed(self, features: Features) -> Tensor:
        return self.to_sentence(features.last.flatten(1))

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        fits = (self.embed(features) * F.normalize(sentence, dim=1)).sum(dim=1, keepdim=True)
        return self.to_logit(features.last.flatten(1)) + fits


@register_discriminator("stylegan2")
class LAFITEDiscriminator(Discriminator):
    serves = ProjectionHead.serves

    def __init__(self, settings: DiscriminatorOptions, sizes: Sequence[int], text: int, probe: ImageFeatures) -> None:
        super().__init__(settings, sizes, text, probe)
        self.mixes_rows = True  # by the standard deviation of a few images

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        width = self.settings.width
        return [ProjectionHead(widths_at(size, width, min(8 * width, MOST_CHANNELS)), text) for size in sizes]


def image_contrast(step: GanStep, embeddings: Tensor) -> Tensor:
    """Each text picks its image among the batch's `embeddings` [B, D].

    The logits are exp(cosine / temperature), as in the authors' code, for which the published weights were tuned.
    """
    sentences = gathered(step.sentence_embedding.float())
    logits = (cosines(embeddings.float(), sentences).float() / TEMPERATURE).exp()
    return -gathered(logits.masked_fill(step.batch.alike, -torch.inf)).log_softmax(dim=0).diagonal().mean()


def _by_heads(step: GanStep, heads: HeadFeatures) -> Tensor:
    return total(image_contrast(step, head.embed(features)) for head, features in heads)


@d_loss("text_contrast")
def d_text_contrast(step: GanStep) -> Tensor:
    return _by_heads(step, real_features(step, "text_contrast"))


@g_loss("text_contrast", trained_by="text_contrast")
def g_text_contrast(step: GanStep) -> Tensor:
    return _by_heads(step, step.g_features("text_contrast"))


@g_loss("clip_contrast", from_text=True)
def clip_contrast(step: GanStep) -> Tensor:
    return image_contrast(step, step.networks.damsm.to_whole(step.fake.features.pooled))


@g_loss("path_length", only_for=LAFITEGenerator)
def g_path_length(step: GanStep) -> Tensor:
    return path_length(step.generated.images[-1], cast(Tensor, step.generated.code))
