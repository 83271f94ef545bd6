"""Sparse semantic maps (Pavllo et al. 2020): one SPADE network draws the background, and another the objects on it."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import ConditionalGenerator, Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, Narrowing, register_generator
from mirrorlab.t2i.base.layout import Layout, WithObjects, fill, layout_of
from mirrorlab.t2i.base.multistage import first_stage_widths
from mirrorlab.t2i.base.spatial import SpatialNetwork
from mirrorlab.t2i.layers import seed_map
from mirrorlab.t2i.models.objects import ObjectDiscriminator
from mirrorlab.training.settings import Width


def _spade(width: int, channels: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 2 * channels, 1))


@register_generator("sparse-masks")
class SparseMasksGenerator(ConditionalGenerator[Layout]):
    """The background sees only the mean of the semantic map, so moving an object leaves it as it is."""

    needs = "sparse masks"
    conditions = 0
    attends = True
    own_losses = ("transparency",)
    extra_discriminator = ObjectDiscriminator

    class Options(Narrowing, WithObjects):
        condition: Width = 100  # of the semantic map

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = first_stage_widths(settings, size)
        narrower = [max(width // 2, 1) for width in widths]
        width = settings.condition
        self.to_query = nn.Linear(text, text)
        self.to_object = nn.Linear(2 * text, width)
        self.to_scene = nn.Linear(text, width)
        self.seeds = nn.ModuleList(nn.Linear(settings.noise, 16 * own[0]) for own in (narrower, widths))
        self.background = SpatialNetwork(narrower, lambda channels: nn.Conv2d(width, 2 * channels, 1))
        self.foreground = SpatialNetwork(widths, partial(_spade, width), outputs=4)

    def prompt(self, inputs: PromptInputs) -> Prompt[Layout]:
        return inputs.prompt(layout_of(inputs, self.settings.objects, with_masks=True))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        layout = self.extra(text)
        # Sentence-semantic attention: each class takes from the caption what is said of it.
        said = F.scaled_dot_product_attention(self.to_query(layout.labels), text.words, text.words, text.mask[:, None])
        objects = self.to_object(torch.cat([layout.labels, said], dim=-1))
        maps = {side: fill(objects, layout, side) for side in self.foreground.sides}
        scene = self.to_scene(text.sentence)[..., None, None] + maps[max(maps)].mean(dim=(2, 3), keepdim=True)
        behind = self.background(seed_map(self.seeds[0](latent)), dict.fromkeys(maps, scene)).tanh()
        colours, opacity = self.foreground(seed_map(self.seeds[1](latent)), maps).float().split([3, 1], dim=1)
        covered = fill(layout.present[..., None].float(), layout, opacity.shape[-1]).float().clamp(0, 1)
        transparency = F.binary_cross_entropy_with_logits(opacity, covered)
        images = torch.lerp(behind.float(), colours.tanh(), opacity.sigmoid())
        return Generated([images], losses={"transparency": transparency})
