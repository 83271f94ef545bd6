"""Generators that read more text than one caption: a dialog (ChatPainter), or several captions (RiFeGAN)."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.corpus.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.conditional.base import Brief, Directed, Prompt, unit
from mirrorlab.t2i.generators.base import Generated
from mirrorlab.t2i.generators.stacked import StackedGenerator
from mirrorlab.t2i.settings import GeneratorSettings
from mirrorlab.training.devices import laid_out


def together(text: TextFeatures, count: int) -> TextFeatures:
    """Each `count` texts in a row as one: with all their words, and the mean of their sentences."""
    sentence, words, mask = (tensor.unflatten(0, (-1, count)) for tensor in (text.sentence, text.words, text.mask))
    return TextFeatures(sentence.mean(dim=1), words.flatten(1, 2), mask.flatten(1))


class ChatPainter(Directed, StackedGenerator):
    """Sharma et al. 2018: the whole dialog is read as one text, and its vector joins the caption's."""

    needs = "dialog"

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.join = nn.Linear(2 * text, text)

    def prompt(self, brief: Brief) -> Prompt:
        if not all(extras.dialog for extras in brief.extras):
            raise InputError('This generator needs a "dialog", such as [["what colour", "red"]].')
        pairs = zip(brief.captions, brief.extras, strict=True)
        both = brief.read([text for caption, extras in pairs for text in (caption, extras.conversation)])
        return brief.prompt(unit(both.sentence).reshape(len(brief.captions), -1), together(both, 2))

    def draw(self, text: Any, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        return super().draw(TextFeatures(self.join(text.given), text.words, text.mask), latent, noises)


class EmbeddingMixture(nn.Module):
    """RiFeGAN's SAEM: at each pixel the captions' features attend to each other, and the largest is kept."""

    def __init__(self, width: int, captions: int) -> None:
        super().__init__()
        self.captions = captions
        self.project = nn.Linear(width, 3 * width)

    def forward(self, hidden: Tensor) -> Tensor:
        """[B N, C, H, W] to [B, C, H, W]."""
        each = rearrange(hidden, "(b n) c h w -> b (h w) n c", n=self.captions)
        mixed = each + F.scaled_dot_product_attention(*self.project(each).chunk(3, dim=-1))
        return laid_out(rearrange(mixed.amax(dim=2), "b (h w) c -> b c h w", h=hidden.shape[2]))


class RichFeatures(Directed, StackedGenerator):
    """Cheng et al. 2020: every caption draws its own hidden image at every stage, and these are mixed."""

    needs = "captions"
    reads = StackedGenerator.reads | {"captions"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        inner = [settings.widths[0], *(stage.get_submodule("refiner").width for stage in self.later)]
        self.mixtures = nn.ModuleList(EmbeddingMixture(width, settings.captions) for width in inner)  # type: ignore[arg-type]

    def prompt(self, brief: Brief) -> Prompt:
        count = self.settings.captions
        pairs = zip(brief.captions, brief.extras, strict=True)
        each = brief.read([text for first, more in pairs for text in islice(cycle((first, *more.captions)), count)])
        return brief.prompt(each, together(each, count))

    def draw(self, text: Any, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        def for_each(rows: Tensor) -> Tensor:
            return rows.repeat_interleave(self.settings.captions, dim=0)

        each = super(Directed, self).read(text.given)
        style = self.style(text, latent)
        condition = self.conditioning(each.sentence, for_each(noises[0]))
        hidden = [self.mixtures[0](self.first(each, condition.drawn, self.style(each, for_each(latent))))]
        stages: Any = self.later
        for stage, mixture in zip(stages, self.mixtures[1:], strict=True):
            refined, _ = stage.refiner(for_each(hidden[-1]), each, condition.drawn)
            hidden.append(stage.up(stage.residual(mixture(refined)), style, text))
        return Generated(self.images(hidden), condition=condition)
