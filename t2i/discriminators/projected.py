"""The feature discriminator's small heads, on pixels and on the backbone's maps."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.pooling import adaptive_average
from mirrorlab.t2i.discriminators.heads import Code, Head
from mirrorlab.t2i.generators.base import doublings


class PatchHead(Head):
    """A small spectrally normalised head: patch scores, and a pooled vector to hold against the sentence."""

    serves = frozenset({"unconditional", "conditional", "interpolation", "siamese", "contrastive", "picture_contrast"})

    def __init__(self, channels: int, size: int, width: int, text: int, whole: bool) -> None:
        super().__init__()
        halvings = max(doublings(size), 0)
        widths = [channels, *(max(width >> n, 16) for n in reversed(range(halvings)))]
        convolutions = [nn.Conv2d(inputs, outputs, 4, 2, 1) for inputs, outputs in pairwise(widths)]
        self.body = nn.Sequential()
        for convolution in convolutions or [nn.Conv2d(channels, width, 3, 1, 1)]:
            self.body.extend(nn.Sequential(spectral_norm(convolution), nn.LeakyReLU(0.2, inplace=True)))
        code = widths[-1] if convolutions else width
        self.to_patch = spectral_norm(nn.Linear(code, 1))
        self.to_sentence = nn.Linear(code, text)
        self.to_whole = nn.Sequential(nn.Linear(16 * code, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1)) if whole else None

    def unconditional(self, code: Code) -> Tensor:
        patches = self.to_patch(code.whole.movedim(1, -1)).flatten(1)
        if self.to_whole is None:
            return patches
        whole = self.to_whole(adaptive_average(code.whole, 4).movedim(1, -1).flatten(1))
        return torch.cat([patches, whole.expand_as(patches)], dim=1)  # it weighs as much as all patches

    def embed(self, code: Code) -> Tensor:
        return self.to_sentence(code.pooled)

    def conditional(self, code: Code, sentence: Tensor) -> Tensor:
        return (self.embed(code) * F.normalize(sentence, dim=-1)).sum(dim=-1)


class BackboneHead(PatchHead):
    """On a map of the backbone. A `dense` one also scores each feature vector by itself."""

    def __init__(self, channels: int, size: int, width: int, text: int, whole: bool, gain: float, dense: bool) -> None:
        super().__init__(channels, size, width, text, whole)
        self.gain = gain
        self.to_each = None
        if dense:
            first, second = (spectral_norm(nn.Conv2d(*pair, 1)) for pair in ((channels, 64), (64, 1)))
            self.to_each = nn.Sequential(first, nn.LeakyReLU(0.2, inplace=True), second)

    def forward(self, inputs: Tensor) -> Code:
        first, *rest = self.body.children()
        hidden = self.gain * first(inputs)
        for layer in rest:
            hidden = layer(hidden)
        return Code(hidden, None if self.to_each is None else self.gain * self.to_each(inputs))

    def unconditional(self, code: Code) -> Tensor:
        patches = super().unconditional(code)
        if code.regions is None:
            return patches
        each = code.regions.flatten(1)
        return torch.cat([patches.repeat(1, max(each.shape[1] // patches.shape[1], 1)), each], dim=1)  # of equal weight
