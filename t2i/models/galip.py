"""GALIP (Tao et al. 2023): both networks are built around the frozen image tower of CLIP.

The generator predicts the tower's patch tokens and a prompt for eight of its blocks, and draws from what the tower
makes of those. The discriminator sees only the tower's feature maps, so DF-GAN's gradient penalty acts on these.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.clip import CLIP, ClipBackbone
from mirrorlab.shared_encoders.pretrained import ExternalModule
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import Discriminator, Features, Head, View, register_discriminator
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.on_clip import Centring, ClipConditionedGenerator
from mirrorlab.t2i.layers import conv3x3, doublings, joined, seed_map
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.models.dfgan import Fusion, FusionBlock, channels_of
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.devices import laid_out

BRIDGE_BLOCKS = 4
BRIDGE_CHANNELS = 64
PROMPTED = range(1, 9)  # the tower's blocks that read a prompt
TOWER_SHARE = 0.1
SENTENCE_SCALE = 0.25  # the sentence arrives with a mean square of 1, which is more than CLIP's own embeddings have


def unit_map(hidden: Tensor) -> Tensor:
    """Each image's map [B, C, H, W] at a mean square of 1. Without this, the fusions' scales multiply up in time."""
    return hidden * hidden.float().square().mean(dim=(1, 2, 3), keepdim=True).add(1e-8).rsqrt().to(hidden.dtype)


class BridgeBlock(nn.Module):
    def __init__(self, style: int, channels: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(channels, channels // 2, 3, padding=1)
        self.first = Fusion(style, channels // 2)
        self.widen = nn.Conv2d(channels // 2, channels, 3, padding=1)
        self.second = Fusion(style, channels)

    def forward(self, hidden: Tensor, style: Tensor) -> Tensor:
        return hidden + self.second(self.widen(self.first(self.narrow(hidden), style)), style)


@register_generator("clip-empowered")
class GALIPGenerator(ClipConditionedGenerator):
    needs_backbone = CLIP
    takes = ("trunk",)

    def __init__(self, settings: Centring, size: int, text: int, tower: ClipBackbone) -> None:
        super().__init__(settings, size, text)
        style = settings.noise + text
        self.tower = ExternalModule(tower)
        self.side = tower.side
        self.first_side = min(1 << (tower.side - 1).bit_length(), size)
        self.prompted = [number for number in PROMPTED if number < tower.depth]
        if not self.prompted:
            raise InputError(f"GALIP prompts an image tower from its second block on, and {tower.name} has only one.")
        widths = channels_of(settings.widths[0], doublings(size, self.first_side) + 1)
        self.linear = nn.Linear(settings.noise, BRIDGE_CHANNELS * tower.side**2)
        self.bridge = nn.ModuleList(BridgeBlock(style, BRIDGE_CHANNELS) for _ in range(BRIDGE_BLOCKS))
        self.to_patches = nn.Conv2d(BRIDGE_CHANNELS, tower.channels, 5, padding=2)
        self.to_prompts = nn.Linear(style, len(self.prompted) * tower.channels)
        self.from_patches = nn.Conv2d(tower.channels, widths[0], 5, padding=2)
        self.blocks = nn.ModuleList(
            FusionBlock(style, *pair, doubles=number > 0) for number, pair in enumerate(pairwise(widths))
        )
        self.to_rgb = nn.Conv2d(widths[-1], 3, 3, padding=1)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        tower = cast(ClipBackbone, self.tower.network)
        style = torch.cat([latent, SENTENCE_SCALE * text.sentence], dim=1)
        hidden = seed_map(self.linear(latent), self.side)
        for block in self.bridge:
            hidden = unit_map(block(hidden, style))
        patches = self.to_patches(hidden)  # [B, C, side, side], in place of an image's
        prompts = dict(zip(self.prompted, self.to_prompts(style).chunk(len(self.prompted), dim=1), strict=True))
        concepts = tower.as_map(tower.transformed(patches, prompts)[-1])
        hidden = unit_map(self.from_patches(laid_out(patches + TOWER_SHARE * concepts)))
        hidden = F.interpolate(hidden, self.first_side)
        for block in self.blocks:
            hidden = unit_map(block(hidden, style))
        return Generated([self.to_rgb(F.leaky_relu(hidden, 0.2)).tanh()])


class _GatedResidual(nn.Module):
    """Its branch starts closed."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            conv3x3(inputs, outputs), nn.LeakyReLU(0.2), conv3x3(outputs, outputs), nn.LeakyReLU(0.2)
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(features) + self.gain * self.residual(features)


class MateHead(Head):
    """Mate-D. It starts from the first map, and adds each later one through a gate that starts closed."""

    serves = frozenset({"conditional"})

    def __init__(self, maps: Sequence[Tensor], width: int, text: int) -> None:
        super().__init__()
        _, channels, side, _ = maps[0].shape
        last = max(2 * width // 3, 1)
        joint = max(last // 4, 1)
        kernel = (side + 1) // 2
        self.narrow = nn.ModuleList(nn.Identity() if channels == width else nn.Conv2d(channels, width, 1) for _ in maps)
        self.blocks = nn.ModuleList(_GatedResidual(width, width) for _ in maps[1:])
        self.gates = nn.Parameter(torch.zeros(len(maps) - 1))
        self.body = _GatedResidual(width, last)
        self.joint = nn.Conv2d(last + text, joint, kernel, bias=False)
        self.to_logit = nn.Linear(joint * (side - kernel + 1) ** 2, 1, bias=False)

    def forward(self, inputs: Tensor) -> Features:
        maps = inputs.chunk(len(self.narrow), dim=1)
        hidden, *later = (narrow(laid_out(level)) for narrow, level in zip(self.narrow, maps, strict=True))
        for block, gate, level in zip(self.blocks, self.gates, later, strict=True):
            hidden = block(hidden) + gate * level
        return Features(self.body(hidden))

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        return self.to_logit(F.leaky_relu(self.joint(joined(features.last, sentence)), 0.2).flatten(1))


@register_discriminator("clip-based")
class GALIPDiscriminator(Discriminator):
    serves = MateHead.serves

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        if len({level.shape for level in probe.maps}) > 1:
            raise InputError(
                "The 'clip-based' discriminator needs feature maps of one shape, as a clip backbone gives."
            )
        return [MateHead(probe.maps, self.settings.width, text)]

    def inputs(self, view: View) -> list[Tensor]:
        return [torch.cat([*view.features.maps], dim=1)]


@g_loss("similarity", from_text=True)
def similarity(step: GanStep) -> Tensor:
    """One minus the cosine of a generated image and its caption, in the shared encoders' space."""
    embedded = step.networks.damsm.to_whole(step.fake.features.pooled)
    return (1 - F.cosine_similarity(embedded.float(), step.sentence_embedding.float())).mean()
