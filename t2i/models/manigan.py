"""ManiGAN (Li et al. 2020): the text's hidden image is scaled and shifted by the image that is to be edited."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import Slot
from mirrorlab.t2i.base.extra_input import Editing, Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.layers import conv3x3, rectified
from mirrorlab.t2i.models.attngan import WordAttention
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedOptions
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.devices import laid_out
from mirrorlab.training.options import Ignored


class AffineCombination(nn.Module):
    """Equation 1, h ⊙ W(v) + b(v), where v holds the backbone's regions and the image's own fine features."""

    def __init__(self, width: int, regions: int) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(regions, width, 1)
        self.fine = nn.Conv2d(3, width, 3, padding=1)
        self.to_moves = nn.Conv2d(width, 2 * width, 1)

    def forward(self, hidden: Tensor, regions: Tensor, source: Tensor) -> Tensor:
        side = hidden.shape[-1]
        seen = F.interpolate(self.coarse(regions), side, mode="bilinear")
        seen = seen + self.fine(F.avg_pool2d(source, source.shape[-1] // side))
        scale, shift = self.to_moves(F.leaky_relu(seen, 0.2)).chunk(2, dim=1)
        return torch.addcmul(shift, hidden, scale)


class Relevance(nn.Module):
    """[B, 1, side, side]: how far each place may change, by its region's match with the sentence. It starts open."""

    def __init__(self, width: int, regions: int, text: int) -> None:
        super().__init__()
        self.keys = nn.Conv2d(regions, width, 1)
        self.query = nn.Linear(text, width)

    def forward(self, regions: Tensor, sentence: Tensor, side: int) -> Tensor:
        match = (self.keys(regions) * self.query(sentence)[..., None, None]).mean(1, keepdim=True)
        return torch.sigmoid(1 + 4 * F.interpolate(match, side, mode="bilinear"))


@register_generator("editing")
class ManiGANGenerator(ConditionalStackedGenerator[ImageFeatures]):
    """After its stages, the detail-correction module attends to the words once more and gives what is to be added."""

    needs = "picture"
    attends = True
    command = "edit"
    takes = ("trunk",)
    own_losses = ("correction",)

    class Options(ModulatedOptions, Editing):
        side_pictures: Ignored[bool] = True

    def __init__(self, settings: Options, size: int, text: int, backbone: Backbone) -> None:
        regions = backbone.probe().regions.shape[-1]
        super().__init__(settings, size, text)
        width = settings.widths[-1]
        self.combinations = nn.ModuleList(AffineCombination(width, regions) for width in settings.widths)
        self.attend = WordAttention(Slot(width, size, text, settings.condition))
        self.detail = AffineCombination(width, regions)
        self.relevance = Relevance(width, regions, text)
        self.mix = rectified(nn.Conv2d(2 * width, width, 1, bias=False), width)
        self.to_rgb = nn.ModuleList([conv3x3(width, 3)])
        nn.init.normal_(self.to_rgb[0].get_parameter("weight"), std=0.01)

    @classmethod
    def sizes(cls, settings: ModulatedOptions, size: int) -> list[int]:
        return [size]

    def prompt(self, inputs: PromptInputs) -> Prompt[ImageFeatures]:
        return inputs.prompt(inputs.to_edit())

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        encoded = self.extra(text)
        source = encoded.images
        assert source is not None
        style = self.style(text, latent)
        condition = self.conditioning(text.sentence, noises[0])
        regions = laid_out(rearrange(encoded.regions, "b (h w) c -> b c h w", h=math.isqrt(encoded.regions.shape[1])))
        hidden = self.combinations[0](self.first(text, condition.sample, style), regions, source)
        for stage, combination in zip(self.later, self.combinations[1:], strict=True):
            hidden = combination(stage(hidden, text, condition.sample, style)[0], regions, source)
        attended, attention = self.attend(hidden, text, condition.sample)
        correction = self.to_rgb[0](F.leaky_relu(self.detail(self.mix(attended), regions, source), 0.2))
        correction = correction * self.relevance(regions, text.sentence, source.shape[-1])
        edited = source + correction  # a clipped pixel would get no gradient to bring it back
        losses = {"correction": correction.float().square().mean()}
        return Generated([edited if self.training else edited.clamp(-1, 1)], [attention], condition, losses)

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        if any(settings.discriminator.losses.get(loss) for loss in ("conditional", "contrastive", "word_contrast")):
            raise InputError("An edit's text does not describe the real image, so the discriminator must not read it.")
