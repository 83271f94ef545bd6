"""The discriminators of StackGAN++, one for each image size. AttnGAN, DM-GAN and MirrorGAN have the same."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.discriminators.base import Discriminator, Features, Head, register_discriminator
from mirrorlab.t2i.layers import doublings, initialise_orthogonally, joined
from mirrorlab.t2i.ops.convolutions import Convolution
from mirrorlab.t2i.ops.normalisation import BatchNorm
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.registry import Unread


def _layer(inputs: int, outputs: int, stride: int, spectral: bool, first: bool = False) -> nn.Sequential:
    convolution = Convolution(inputs, outputs, 2 + stride, stride, bias=spectral)
    nn.init.orthogonal_(convolution.weight)
    norm = [] if spectral or first else [BatchNorm(outputs)]
    return nn.Sequential(
        spectral_norm(convolution) if spectral else convolution, *norm, nn.LeakyReLU(0.2, inplace=True)
    )


class StackedHead(Head):
    """StackGAN++'s discriminator for one image size: halve to 4x4, then narrow back to eight times the width."""

    body: nn.Sequential
    serves = frozenset({"unconditional", "conditional", "interpolation", "class", "siamese"})

    def __init__(self, size: int, width: int, text: int, spectral: bool = False, classes: int = 0) -> None:
        super().__init__()
        widths = [width << n for n in range(doublings(size))]
        self.widths = widths
        channels = min(widths[-1], 8 * width)
        self.body = nn.Sequential(
            _layer(3, width, 2, spectral, first=True),
            *(_layer(*pair, 2, spectral) for pair in pairwise(widths)),
            *(_layer(*pair, 1, spectral) for pair in pairwise(widths[:2:-1])),
        )
        self.joint = _layer(channels + text, channels, 1, spectral)
        # The layers that give logits, under the names that stored weights have: unconditional, and conditional.
        self.verdicts = nn.ModuleDict({name: nn.Linear(16 * channels, 1) for name in ("alone", "paired")})
        if classes:
            self.verdicts["class"] = nn.Linear(16 * channels, classes)
        initialise_orthogonally(self.verdicts)

    def unconditional(self, features: Features) -> Tensor:
        return self.verdicts["alone"](features.last.flatten(1))

    def conditional(self, features: Features, sentence: Tensor) -> Tensor:
        return self.verdicts["paired"](self.joint(joined(features.last, sentence)).flatten(1))

    def classify(self, features: Features) -> Tensor:
        return self.verdicts["class"](features.last.flatten(1))


@register_discriminator("stacked")
class StackedDiscriminator(Discriminator):
    serves = StackedHead.serves
    reads = Discriminator.reads | {"spectral", "classes"}

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        settings = self.settings
        return [StackedHead(size, settings.width, text, settings.spectral, settings.classes) for size in sizes]

    @classmethod
    def unread(cls, settings: GanSettings) -> Iterator[Unread]:
        if not settings.uses("class"):
            yield "that needs the class loss", ("classes",)
