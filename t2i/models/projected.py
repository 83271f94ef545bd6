"""Small heads on the pixels and on the maps of a frozen backbone, after Projected GANs (Sauer et al. 2021).

Heads on a pretrained backbone learn in minutes what heads on pixels alone learn in hours.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.pooling import adaptive_average
from mirrorlab.t2i.base.discriminator import (
    Classifying,
    Discriminator,
    Features,
    Head,
    View,
    needs_loss,
    register_discriminator,
)
from mirrorlab.t2i.layers import doublings
from mirrorlab.t2i.ops.convolutions import Convolution
from mirrorlab.t2i.ops.spectral_norm import normalised_together, spectral_norm, spectral_norms_in
from mirrorlab.training.settings import PositiveFactor


class PatchHead(Head):
    """A small spectrally normalised head: logits for patches, and a pooled vector to compare with the sentence."""

    serves = frozenset(
        {
            "unconditional",
            "conditional",
            "interpolation",
            "siamese",
            "contrastive",
            "word_contrast",
            "picture_contrast",
            "information",
            "class",
        }
    )
    to_class: nn.Linear  # only where there is a class loss
    to_regions: nn.Conv2d | None  # only where words are contrasted with regions

    def __init__(self, channels: int, size: int, width: int, text: int, whole: bool) -> None:
        super().__init__()
        halvings = max(doublings(size), 0)
        widths = [channels, *(max(width >> n, 16) for n in reversed(range(halvings)))]
        convolutions = [Convolution(*pair, 4, 2, bias=True) for pair in pairwise(widths)]
        self.body = nn.Sequential()
        for convolution in convolutions or [Convolution(channels, width, 3, bias=True)]:
            self.body.extend(nn.Sequential(spectral_norm(convolution), nn.LeakyReLU(0.2, inplace=True)))
        outputs = widths[-1] if convolutions else width
        self.to_patch = spectral_norm(nn.Linear(outputs, 1))
        self.to_sentence = nn.Linear(outputs, text)
        self.to_regions = None
        self.to_whole = None
        if whole:
            self.to_whole = nn.Sequential(nn.Linear(16 * outputs, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))

    def forward(self, inputs: Tensor) -> Features:
        last = self.body(inputs)
        return Features(last, self.regions(last), self.patch_logits(last))

    def regions(self, last: Tensor) -> Tensor | None:
        return None if self.to_regions is None else self.to_regions(last)

    def patch_logits(self, last: Tensor) -> Tensor:
        patches = self.to_patch(last.movedim(1, -1)).flatten(1)
        if self.to_whole is None:
            return patches
        whole = self.to_whole(adaptive_average(last, 4).movedim(1, -1).flatten(1))
        return torch.cat([patches, whole.expand_as(patches)], dim=1)  # it weighs as much as all patches

    def unconditional(self, features: Features) -> Tensor:
        assert features.logits is not None
        return features.logits

    def embed(self, features: Features) -> Tensor:
        return self.to_sentence(features.pooled)

    def classify(self, features: Features) -> Tensor:
        return self.to_class(features.pooled)

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        return (self.embed(features) * F.normalize(sentence, dim=-1)).sum(dim=-1)


class BackboneHead(PatchHead):
    """On a map of the backbone. A `dense` one also scores each feature vector by itself."""

    def __init__(self, channels: int, size: int, width: int, text: int, whole: bool, gain: float, dense: bool) -> None:
        super().__init__(channels, size, width, text, whole)
        self.gain = gain
        self.to_each = None
        if dense:
            first, second = (spectral_norm(nn.Conv2d(*pair, 1)) for pair in ((channels, 64), (64, 1)))
            self.to_each = nn.Sequential(first, nn.LeakyReLU(0.2, inplace=True), second)

    def forward(self, inputs: Tensor) -> Features:
        first, *rest = self.body.children()
        hidden = self.gain * first(inputs)
        for layer in rest:
            hidden = layer(hidden)
        patches = self.patch_logits(hidden)
        if self.to_each is None:
            return Features(hidden, self.regions(hidden), patches)
        each = self.gain * self.to_each(inputs).flatten(1)
        patches = patches.repeat(1, max(each.shape[1] // patches.shape[1], 1))  # both kinds weigh the same
        return Features(hidden, self.regions(hidden), torch.cat([patches, each], dim=1))


@register_discriminator("feature")
class ProjectedDiscriminator(Discriminator):
    serves = PatchHead.serves

    class Options(Classifying):
        whole: Annotated[bool, needs_loss("unconditional")] = False
        """Heads also score the whole image, not only its patches."""
        gain: PositiveFactor = 1.0
        """A factor on the first layer of the backbone's heads, which spectral normalisation keeps small."""
        dense: Annotated[bool, needs_loss("unconditional")] = False
        """The backbone's heads also score each feature vector by itself."""

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        settings = self.settings
        on_pixels = [PatchHead(3, size, settings.width, text, settings.whole) for size in sizes]
        on_backbone = [
            BackboneHead(channels, side, settings.width, text, settings.whole, settings.gain, settings.dense)
            for _, channels, side, _ in (level.shape for level in probe.maps)
        ]
        for head in (*on_pixels, *on_backbone):
            if settings.losses.get("class"):
                head.to_class = nn.Linear(head.to_sentence.in_features, settings.classes)
            if settings.losses.get("word_contrast"):
                head.to_regions = nn.Conv2d(head.to_sentence.in_features, text, 1)
        return [*on_pixels, *on_backbone]

    def forward(self, inputs: Sequence[Tensor]) -> list[tuple[Head, Features]]:
        with normalised_together(self._spectral_norms):
            return super().forward(inputs)

    @cached_property
    def _spectral_norms(self) -> list[ParametrizationList]:
        return spectral_norms_in(self.heads)

    def inputs(self, view: View) -> list[Tensor]:
        return [*view.images, *view.features.maps]
