"""AttrLostGAN (Frolov et al. 2021): each object's class, attributes and noise scale and shift the features under it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.extras.types import name_and_attributes
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.appearance import ObjectNoiseGenerator
from mirrorlab.t2i.base.discriminator import ExtraLogits
from mirrorlab.t2i.base.extra_input import Extra, Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, Narrowing, register_generator
from mirrorlab.t2i.base.layout import Layout, MaskNetwork, WithObjects, coverage, layout_of
from mirrorlab.t2i.base.multistage import first_stage_widths
from mirrorlab.t2i.base.spatial import Modulation, SpatialNetwork
from mirrorlab.t2i.layers import seed_map
from mirrorlab.t2i.models.objects import ObjectDiscriminator
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.devices import laid_out
from mirrorlab.training.settings import Width

BACKGROUND = 0.1  # its weight at every pixel, beside the objects' masks


@dataclass(frozen=True)
class Plan:
    """What the normalisation reads at one side."""

    layout: Layout
    weights: Tensor  # [B, K, H, H]: each object's share of each pixel
    styles: Tensor  # [B, K, width]


class IslaModulation(nn.Linear):
    """Instance-specific and layout-aware normalisation (Sun and Wu 2019)."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__(width, 2 * channels)

    def forward(self, plan: Plan) -> Tensor:  # type: ignore[override]
        return laid_out(torch.einsum("bkyx,bkc->byxc", plan.weights, super().forward(plan.styles)).movedim(-1, 1))


class LostOptions(Narrowing, WithObjects):
    condition: Width = 100  # of an object's style


class LostGenerator(ObjectNoiseGenerator[Extra]):
    """LostGAN. Its masks are learned without any true ones."""

    needs = "layout"
    Options: ClassVar[type[LostOptions]] = LostOptions
    vectors: ClassVar[int] = 1  # how many of the text encoder's describe an object

    def __init__(self, settings: LostOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = first_stage_widths(settings, size)
        self.mapping = nn.Linear(self.vectors * text + settings.noise, settings.condition)
        self.shapes = MaskNetwork(settings.condition, 2 * settings.widths[0])
        self.seed = nn.Linear(settings.noise, 16 * widths[0])
        self.network = SpatialNetwork(widths, self.modulation(settings.condition))

    def modulation(self, width: int) -> Modulation:
        return partial(IslaModulation, width)

    def draw(self, layout: Layout, described: Tensor, latent: Tensor) -> Generated:
        """`described` [B, K, vectors × D] says what each object is."""
        whole, own = self.latents(latent, layout)
        styles = self.mapping(torch.cat([described, own], dim=-1))
        layout, _ = self.shapes(styles, layout)
        masks = {side: coverage(layout, side) for side in self.network.sides}
        plans = {
            side: Plan(layout, mask / (mask.sum(dim=1, keepdim=True) + BACKGROUND), styles)
            for side, mask in masks.items()
        }
        return Generated([self.network(seed_map(self.seed(whole)), plans).tanh()])


@dataclass(frozen=True)
class Attributed:
    layout: Layout  # its labels are the classes alone
    attributes: Tensor  # [B, K, D]; zero for an object without any


class AttributeDiscriminator(ObjectDiscriminator):
    """Each object gets two logits: one with its class, and one with its attributes."""

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.to_attributes = nn.Linear(self.head.to_sentence.in_features, text)

    def forward(self, images: Tensor, prompt: TextFeatures, mismatched: bool = False) -> ExtraLogits:
        assert isinstance(prompt, Prompt)
        layout, attributes = prompt.extra.layout, prompt.extra.attributes
        if mismatched:
            layout, attributes = layout.rolled(), attributes.roll(1, 0)
        features = self.head(self.crops(images, layout))
        classes, attributes = layout.labels[layout.present], attributes[layout.present]
        embedded = self.to_attributes(features.pooled)
        fits = self.head.conditional(features, classes), (embedded * F.normalize(attributes, dim=-1)).sum(dim=-1)
        logits = self.head.unconditional(features)[:, None] + torch.stack(fits, dim=1)[..., None]
        both = torch.cat([self.head.embed(features), embedded], dim=1)
        return ExtraLogits(logits.flatten(1), both, torch.cat([classes, attributes], dim=1))


@register_generator("attr-lostgan")
class AttrLostGenerator(LostGenerator[Attributed]):
    extra_discriminator = AttributeDiscriminator
    vectors = 2

    def prompt(self, inputs: PromptInputs) -> Prompt[Attributed]:
        layout = layout_of(inputs, self.settings.objects)
        objects = (extras.largest(self.settings.objects).objects for extras in inputs.extras)
        parts = [[name_and_attributes(one.label) for one in own] for own in objects]
        names = inputs.vectors([[name for name, _ in own] for own in parts])
        attributes = inputs.vectors([[" ".join(words) for _, words in own] for own in parts])
        has_any = layout.spread(names.new_tensor([bool(words) for own in parts for _, words in own]))
        return inputs.prompt(Attributed(replace(layout, labels=names), attributes * has_any[..., None]))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        extra = self.extra(text)
        return self.draw(extra.layout, torch.cat([extra.layout.labels, extra.attributes], dim=-1), latent)
