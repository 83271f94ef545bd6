"""Settings of the text-to-image stage. The defaults are AttnGAN's for CUB."""

from typing import Annotated, Literal

from pydantic import Field

from mirrorlab.corpus.framing import Framing
from mirrorlab.training.options import PartOptions
from mirrorlab.training.settings import (
    Factor,
    Fraction,
    LoopSettings,
    OptimiserSettings,
    PositiveCount,
    Settings,
    Weights,
    Width,
)

MOST_GUIDANCE = 100


class GeneratorOptions(Settings):
    """Those of every generator. A paper's own are in its file."""

    kind: str = "stacked"
    """The generator; `mirrorlab recipes NAME` shows a recipe's."""
    noise: Width = 100
    """The size of the latent vector z."""
    categorical: bool = False
    """The latent vector is one of `noise` one-hot codes, which suits data made of separate layouts."""
    unit_text: bool = False
    """Word and sentence features are scaled to a mean square of 1."""
    widths: tuple[Width, ...] = Field((32, 32, 32), min_length=1)
    """Channels of each stage; each stage doubles the side."""
    losses: Weights = {"unconditional": 1.0, "conditional": 1.0, "kl": 1.0}  # noqa: RUF012
    """The weights of the generator's losses, by name."""
    lazy: dict[str, PositiveCount] = {}  # noqa: RUF012
    """A loss with a number n here is computed every n steps, at n times its weight."""
    until: dict[str, PositiveCount] = {}  # noqa: RUF012
    """A generator loss with a number n here counts in the first n steps only. Layers that no other loss reaches then
    freeze."""
    options: PartOptions = {}  # noqa: RUF012
    """The settings of your own generator, refiner and losses, as `options.PART.KEY`."""
    every: PositiveCount = 1
    """The generator takes one step for this many steps of the discriminator."""
    optimiser: OptimiserSettings = OptimiserSettings()


class DiscriminatorOptions(Settings):
    kind: str = "stacked"
    """The discriminator; `mirrorlab recipes NAME` shows a recipe's."""
    width: Width = 64
    """The channels of the discriminator's first layer."""
    reads: Literal["sentence", "condition"] = "sentence"
    """Whether the discriminator reads the sentence vector, or the mean of the generator's condition c."""
    criterion: Literal["cross-entropy", "hinge", "least-squares"] = "cross-entropy"
    """The adversarial loss."""
    balance: tuple[Factor, Factor, Factor] = (1 / 2, 1 / 3, 1 / 3)
    """The weights of real, generated and wrongly captioned images in the adversarial loss."""
    losses: Weights = {"unconditional": 1.0, "conditional": 1.0}  # noqa: RUF012
    """The weights of the discriminator's losses, by name."""
    lazy: dict[str, PositiveCount] = {}  # noqa: RUF012
    """A loss with a number n here is computed every n steps, at n times its weight."""
    until: dict[str, PositiveCount] = {}  # noqa: RUF012
    """A loss with a number n here counts in the first n steps only."""
    options: PartOptions = {}  # noqa: RUF012
    """The settings of your own discriminator and losses, as `options.PART.KEY`."""
    optimiser: OptimiserSettings = OptimiserSettings()


class AugmentSettings(Settings):
    flip: bool = True
    """Mirror real images at random, unless the caption was cut or names a side in one of ten languages."""
    crop: Annotated[float, Field(ge=1, le=2)] = 1.0
    """Each real image is a crop of an image that is larger by this factor. For a latent generator, only the decoder
    learns from crops, and the factor shrinks as far as is needed to enlarge no image of the data's usual size."""
    crop_from: Framing = "centre"
    """Whether crops come from an image's central square, or from anywhere along its longer side."""
    shift: Fraction = 0.0
    """Real and generated images are shifted by up to this share of their side before the discriminator sees them."""


class PlannerSettings(LoopSettings):
    width: Width = 128
    """The width of the box generator of `objgan` or `layoutgan`."""
    optimiser: OptimiserSettings = OptimiserSettings()


class SketchSettings(LoopSettings):
    decay_epochs: PositiveCount | None = None
    """Replaces both optimisers' `decay_epochs` in StackGAN's Stage I."""


class PriorStageSettings(LoopSettings):
    enabled: bool = False
    """A latent generator's prior first trains alone, and keeps the weights with the lowest validation loss."""
    patience: PositiveCount | None = None
    """The stage ends after so many epochs, and as many validations, without a lower validation loss."""
    optimiser: OptimiserSettings = OptimiserSettings()


class GanSettings(LoopSettings):
    prior: PriorStageSettings = PriorStageSettings()  # the prior of a "latent" generator, before its decoder trains
    layout: PlannerSettings = PlannerSettings()  # the box generator of an "object-driven" or a "layoutgan" one
    sketch: SketchSettings = SketchSettings()  # the first stage of a "two-stage" generator
    generator: GeneratorOptions = GeneratorOptions()
    discriminator: DiscriminatorOptions = DiscriminatorOptions()
    augment: AugmentSettings = AugmentSettings()

    def uses(self, term: str) -> bool:
        return self.generator.losses.get(term, 0) > 0 or self.discriminator.losses.get(term, 0) > 0
