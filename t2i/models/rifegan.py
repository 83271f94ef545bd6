"""RiFeGAN (Cheng et al. 2020): each of several captions makes its own hidden images, and these are mixed."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import cast

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import refine
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs, check_discriminator_reads_sentence, together
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedNextStage, ModulatedOptions
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.devices import laid_out
from mirrorlab.training.settings import Few


class EmbeddingMixture(nn.Module):
    """The self-attentional embedding mixture (SAEM): at each pixel, attention among the captions, then a maximum."""

    def __init__(self, width: int, captions: int) -> None:
        super().__init__()
        self.captions = captions
        self.project = nn.Linear(width, 3 * width)

    def forward(self, hidden: Tensor) -> Tensor:
        """[B N, C, H, W] to [B, C, H, W]."""
        each = rearrange(hidden, "(b n) c h w -> b (h w) n c", n=self.captions)
        mixed = each + F.scaled_dot_product_attention(*self.project(each).chunk(3, dim=-1))
        return laid_out(rearrange(mixed.amax(dim=2), "b (h w) c -> b c h w", h=hidden.shape[2]))


@register_generator("several-captions")
class RiFeGANGenerator(ConditionalStackedGenerator[TextFeatures]):
    needs = "captions"

    class Options(ModulatedOptions):
        captions: Few = 3
        """The number of captions that the generator reads for one image."""

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        inner = [settings.widths[0], *(stage.refiner.width for stage in self.stages())]
        self.mixtures = nn.ModuleList(EmbeddingMixture(width, settings.captions) for width in inner)

    def stages(self) -> list[ModulatedNextStage]:
        return cast(list[ModulatedNextStage], list(self.later))

    def prompt(self, inputs: PromptInputs) -> Prompt[TextFeatures]:
        count = self.settings.captions
        pairs = zip(inputs.captions, inputs.extras, strict=True)
        each = inputs.read([text for first, more in pairs for text in islice(cycle((first, *more.captions)), count)])
        return inputs.prompt(each, together(each, count))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        def for_each(rows: Tensor) -> Tensor:
            return rows.repeat_interleave(self.settings.captions, dim=0)

        each = self.normalised(self.extra(text))
        style = self.style(text, latent)
        condition = self.conditioning(each.sentence, for_each(noises[0]))
        hidden = [self.mixtures[0](self.first(each, condition.sample, self.style(each, for_each(latent))))]
        for stage, mixture in zip(self.stages(), self.mixtures[1:], strict=True):
            refined, _ = refine(stage.refiner, for_each(hidden[-1]), each, condition.sample)
            hidden.append(stage.up(stage.residual(mixture(refined)), style, text))
        return Generated(self.images(hidden), condition=condition)

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        check_discriminator_reads_sentence(settings)
