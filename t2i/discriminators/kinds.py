"""The discriminators by name. Each is a list of heads: one for each image size, then any that read the backbone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.discriminators.heads import Code, ContrastiveHead, Head, LocalHead, OneWayHead, StackHead, WordHead
from mirrorlab.t2i.discriminators.projected import BackboneHead, PatchHead
from mirrorlab.t2i.settings import DiscriminatorSettings


class Discriminator(nn.Module):
    judge: nn.Module  # only beside a generator that names one

    def __init__(self, heads: Sequence[Head]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)

    def forward(self, inputs: Sequence[Tensor]) -> list[tuple[nn.Module, Code]]:
        """Each head, with its code of its input."""
        return [(head, head(tensor)) for head, tensor in zip(self.heads, inputs, strict=True)]


def _stack(settings: DiscriminatorSettings, sizes: Sequence[int], text: int) -> list[Head]:
    return [StackHead(size, settings.width, text, settings.spectral, settings.classes) for size in sizes]


def stacked(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    return Discriminator(_stack(settings, sizes, text))


def nested(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    largest = LocalHead(sizes[-1], settings.width, text, settings.spectral, settings.classes)
    return Discriminator([*_stack(settings, sizes[:-1], text), largest])


def word_level(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    return Discriminator([*_stack(settings, sizes, text), WordHead(probe.regions.shape[-1], 4 * settings.width, text)])


def one_way(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    return Discriminator([OneWayHead(size, settings.width, text, settings.residual_gain) for size in sizes])


def contrastive(
    settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures
) -> Discriminator:
    return Discriminator([ContrastiveHead(size, settings.width, text) for size in sizes])


def feature(settings: DiscriminatorSettings, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Discriminator:
    """Heads on a frozen backbone learn in minutes what heads on pixels alone learn in hours (Sauer et al. 2021)."""
    shared = settings.width, text, settings.whole
    on_pixels = [PatchHead(3, size, *shared) for size in sizes]
    on_backbone = [
        BackboneHead(level.shape[1], level.shape[2], *shared, settings.gain, settings.dense) for level in probe.maps
    ]
    return Discriminator([*on_pixels, *on_backbone])


@dataclass(frozen=True)
class Kind:
    build: Callable[[DiscriminatorSettings, Sequence[int], int, ImageFeatures], Discriminator]
    serves: frozenset[str]
    from_backbone: Callable[[ImageFeatures], Sequence[Tensor]] | None = None  # what its further heads read
    batch_free: bool = False  # no batch normalisation, so real and generated images can share one pass
    reads: tuple[str, ...] = ()  # which of the options that not all discriminators have


_OF_STACKS = ("spectral", "classes")
DISCRIMINATORS = {
    "stacked": Kind(stacked, StackHead.serves, reads=_OF_STACKS),
    "nested": Kind(nested, StackHead.serves, reads=_OF_STACKS),
    "word-level": Kind(
        word_level, StackHead.serves | WordHead.serves, lambda features: [features.regions], reads=_OF_STACKS
    ),
    "one-way": Kind(one_way, OneWayHead.serves, batch_free=True, reads=("residual_gain",)),
    "feature": Kind(
        feature, PatchHead.serves, lambda features: features.maps, batch_free=True, reads=("whole", "gain", "dense")
    ),
    "contrastive": Kind(contrastive, ContrastiveHead.serves, batch_free=True),
}
