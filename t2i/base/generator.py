"""What every generator offers and declares. A new one is a file in `models/`, with `@register_generator`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image.cache import Rows
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import ExtraDiscriminator
from mirrorlab.t2i.base.stages import Editor, PreStage, RunData, StepAt, Uncaptioned
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.settings import GanSettings, GeneratorOptions
from mirrorlab.training.distributed import drawn
from mirrorlab.training.job import Phase
from mirrorlab.training.options import OnlyIf
from mirrorlab.training.registry import Registry
from mirrorlab.training.settings import Depth, Factor, PositiveCount, Width

ImageLoss = Callable[[Tensor], Tensor]
"""[B], of images [B, 3, H, W]."""
SMALLEST_SIDE = 8  # of the image of a generator's first stage


@dataclass(frozen=True)
class Condition:
    """The conditioning vector c, with the distribution that it was sampled from. All [B, K]."""

    sample: Tensor
    mean: Tensor
    log_variance: Tensor | None = None  # None without augmentation


@dataclass(frozen=True)
class Generated:
    """What a generator returns. Only `images` is needed: a list of [B, 3, H, W] between -1 and 1."""

    images: Sequence[Tensor]  # those that the discriminator sees, each [B, 3, H, W] in [-1, 1], small to large
    attention: Sequence[Tensor] = ()  # [B, T, H, W] for each stage that attends to words
    condition: Condition | None = None
    losses: Mapping[str, Tensor] = field(default_factory=dict)  # one for each of the generator's `own_losses`
    sketches: Sequence[Tensor] = ()  # the images of its frozen `sketch_generator`
    code: Tensor | None = None  # [B, ...], from which a latent, an invertible or a style-based generator drew them


class ConditioningAugmentation(nn.Module):
    """StackGAN, section 3.2: the condition is sampled from a Gaussian around the sentence embedding.

    Together with the text encoder before it, this is MirrorGAN's STEM, the semantic text embedding module.
    """

    def __init__(self, text: int, condition: int, gated: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(text, (4 if gated else 2) * condition)
        self.gated = gated

    def forward(self, sentence: Tensor, noise: Tensor) -> Condition:
        moments = self.linear(sentence)
        if self.gated:
            moments = F.glu(moments, dim=-1)
        mean, log_variance = moments.chunk(2, dim=-1)
        return Condition(mean + noise * (log_variance / 2).exp(), mean, log_variance)


class Compression(nn.Module):
    """Reed et al. 2016: the condition is the sentence through one layer."""

    def __init__(self, text: int, condition: int) -> None:
        super().__init__()
        self.linear = nn.Linear(text, condition)

    def forward(self, sentence: Tensor, noise: Tensor) -> Condition:
        condition = F.leaky_relu(self.linear(sentence), 0.2)
        return Condition(condition, condition)


class Conditioned(GeneratorOptions):
    condition: Width = 100
    """The size of the conditioning vector c."""
    augmented: bool = True
    """Use conditioning augmentation. Without it, c is the sentence vector after one layer."""
    condition_noise: Annotated[Factor, OnlyIf(attrgetter("augmented"), "that needs t2i.generator.augmented=true")] = 1.0
    """Scales the noise of conditioning augmentation."""


class Narrowing(GeneratorOptions):
    max_width: PositiveCount = 2048
    """The most channels of a layer. Within the first stage, channels double with each halving of the side."""


class Residual(GeneratorOptions):
    residual_blocks: Depth = 2
    """Residual blocks in each stage."""


class Orthogonal(GeneratorOptions):
    orthogonal: bool = True
    """Orthogonal initial weights; otherwise torch's own."""


def conditioning(settings: Conditioned, text: int, gated: bool = False) -> nn.Module:
    if settings.augmented:
        return ConditioningAugmentation(text, settings.condition, gated)
    return Compression(text, settings.condition)


class Generator(nn.Module):
    """A subclass writes `generate` and a constructor, and declares whatever differs from the defaults below.

    The constructor gets the settings, the image size, the width of the text features, and the components in `takes`.
    All randomness arrives in `noise` [B, noise_width]: the latent vector z, then each condition's own noise.
    """

    Options: ClassVar[type[GeneratorOptions]] = Conditioned  # the keys of `t2i.generator` that it has
    conditions: ClassVar[int] = 1  # how many conditioning vectors it makes of the text
    own_losses: ClassVar[tuple[str, ...]] = ()  # the names in `Generated.losses`
    attends: ClassVar[bool] = False  # to words, whatever its settings
    needs_words: ClassVar[bool] = True  # if it reads words, it cannot do with the sentence alone
    needs_backbone: ClassVar[str | None] = None  # the only kind of backbone that it works with
    takes: ClassVar[tuple[str, ...]] = ()  # components of the run, which are trained and frozen before it trains

    # The stages that train before it:
    sketch_generator: ClassVar[type["Generator"] | None] = None  # "sketch" trains this, as the component "sketcher"
    pre_stages: ClassVar[tuple[PreStage, ...]] = ()

    stores_crops: ClassVar[bool] = False  # its weights hold parts of the training images
    keeps_framing: ClassVar[bool] = False  # it generates whole squares, even if its GAN learns from crops of them

    # What it can do beside generating:
    guidance: float | None = None  # the strength of its classifier-free guidance, if it has any
    steerable: ClassVar[bool] = False  # it has `steered`
    has_likelihood: ClassVar[bool] = False  # it has `likelihood`
    takes_starter: ClassVar[bool] = False  # it has `starter_weights`
    learns_from_uncaptioned: ClassVar[bool] = False  # its `make_step` uses uncaptioned images

    # Its input beside the caption, and the discriminator that compares an image with that input:
    needs: ClassVar[str | None] = None  # a key of `corpus.extras.types.NEEDS`
    extra_discriminator: ClassVar[type[ExtraDiscriminator] | None] = None

    def __init__(self, settings: Any, size: int, text: int) -> None:
        super().__init__()
        self.settings = settings
        self.noise_parts = [settings.noise, *[settings.condition] * self.conditions]
        self.noise_width = sum(self.noise_parts)
        self.truncated_width = settings.noise  # truncation acts on so many numbers at the start of the noise

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        """From z [B, noise], and noise [B, condition] for each of its `conditions`."""
        raise NotImplementedError

    def forward(self, text: TextFeatures, noise: Tensor) -> Generated:
        latent, *others = noise.split(self.noise_parts, dim=1)
        if self.settings.categorical:
            latent = torch.zeros_like(latent).scatter_(1, latent.argmax(dim=1, keepdim=True), latent.shape[1] ** 0.5)
        noises = [self.settings.condition_noise * part for part in others]
        return self.generate(self.normalised(text), latent, noises)

    def steered(self, text: TextFeatures, noise: Tensor, loss: ImageLoss, strength: float) -> Generated:
        """As `forward`, while following the gradient of a `loss` on its images."""
        raise NotImplementedError

    def editor(self, trained: Callable[[str], Any]) -> Editor | None:
        """If it can change an image by words without having learned to. `trained` gives the run's components."""
        return None

    def likelihood(self, run: RunData) -> Callable[[Rows, TextFeatures], Tensor]:
        """For P training images and N captions, the loss [N] with which each caption leads to its image."""
        raise NotImplementedError

    def take_earlier_stages(self, run: RunData, settings: GanSettings) -> None:
        """Before it trains, it copies what its `pre_stages` have learned for it."""

    def why_not_starter(self, starter: Any) -> str | None:
        """Why it cannot take the weights of that generator of its own class."""
        return None

    def starter_weights(self, starter: Callable[[str], Any], run: RunData) -> dict[str, Tensor]:
        """The weights that it can take from another run, under its own names. `starter` gives that run's components."""
        raise NotImplementedError

    def make_step(self, plain: StepAt, run: RunData, settings: GanSettings, uncaptioned: Uncaptioned) -> StepAt:
        """What its losses read at each step, given the `plain` step of a GAN."""
        return plain

    @classmethod
    def phases(cls, settings: GanSettings, plain: Phase) -> list[Phase]:
        """Its updates, given the `plain` one that moves all its weights by its losses."""
        return [plain]

    @classmethod
    def is_adversarial(cls, settings: Any) -> bool:
        """Otherwise the part that draws images is frozen, so it needs trained weights, and no discriminator learns."""
        return True

    @classmethod
    def learns_from_captions(cls, settings: Any) -> bool:
        """Otherwise its batches hold no real caption, and its `make_step` finds a condition for each image."""
        return True

    def normalised(self, text: TextFeatures) -> TextFeatures:
        if not self.settings.unit_text:
            return text
        return replace(text, sentence=unit(text.sentence), words=unit(text.words))

    def noise_for(self, count: int, device: torch.device) -> Tensor:
        return drawn(lambda rows: torch.randn(rows, self.noise_width, device=device), count)

    def sample(self, text: TextFeatures) -> Generated:
        return self(text, self.noise_for(len(text.sentence), text.sentence.device))

    @classmethod
    def sizes(cls, settings: Any, size: int) -> list[int]:
        """Of the images that it returns."""
        return [size]

    @classmethod
    def reads_words(cls, settings: Any) -> bool:
        return cls.attends

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        """Raises an `InputError` for settings that it cannot work with."""
        kind = settings.generator.kind
        if cls.sketch_generator:
            cls.sketch_generator.check(settings, size)
        if not cls.conditions and settings.discriminator.reads == "condition":
            raise InputError(f"The {kind!r} generator makes no condition. Set t2i.discriminator.reads=sentence.")

    @classmethod
    def variant(cls, settings: Any) -> type["Generator"]:
        """The class that is built for these settings."""
        return cls


GENERATORS: Registry[type[Generator]] = Registry("t2i.generator.kind", Generator)
register_generator = GENERATORS.register


def generator_class(settings: GeneratorOptions) -> type[Generator]:
    return GENERATORS[settings.kind].variant(settings)


@torch.no_grad()
def update_batch_norm(generator: Generator, texts: Iterable[TextFeatures]) -> None:
    """An EMA of the weights has batch statistics of its own. Measure them on these texts."""
    norms = [layer for layer in generator.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
    generator.train()
    if norms:
        for text in texts:
            generator.sample(text)
    generator.eval()


def cannot_have(settings: GanSettings, loss: str) -> InputError:
    return InputError(f"The {settings.generator.kind!r} generator cannot have the {loss} loss. Set its weights to 0.")
