"""The options of the `latent` generator."""

from typing import Annotated, Literal, Self

from pydantic import Field

from mirrorlab.t2i.base.multistage import IN_LATER_STAGES
from mirrorlab.t2i.models.modulated import ModulatedOptions
from mirrorlab.t2i.settings import MOST_GUIDANCE
from mirrorlab.training.options import Ignored
from mirrorlab.training.settings import (
    Batch,
    Count,
    Depth,
    Factor,
    Few,
    Fraction,
    OptimiserSettings,
    PositiveDepth,
    PositiveFactor,
    Settings,
    Width,
)


class CodeSettings(Settings):
    summary: Width = 32
    """The code's number of principal components of the whole image."""
    semantic: Depth = 24
    """The code's number of principal components of the DAMSM embedding, which holds what captions speak of."""
    grid: Literal[2, 4, 8] = 4
    """The side of the code's grid of cells."""
    channels: Width = 8
    """The code's number of principal components for each cell."""

    @property
    def whole(self) -> int:
        return self.summary + self.semantic

    @property
    def width(self) -> int:
        return self.whole + self.grid**2 * self.channels


class PriorOptimiser(OptimiserSettings):
    """Its defaults hold also where only some of its keys are given."""

    rate: PositiveFactor = 1.5e-3
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    weight_decay: Factor = 0.03
    clip: PositiveFactor | None = 1.0
    warm_up: Count = 50


class PriorSettings(Settings):
    width: Width = 128
    """The size of a token in the prior, which must be a multiple of 32."""
    layers: PositiveDepth = 3
    """The number of the prior's transformer blocks."""
    mlp_width: Annotated[int, Field(ge=0, le=2**16)] = 320
    """The width of the MLP that samples the code's part for the whole image. With 0, the transformer samples that part
    too."""
    batch: Batch = 32
    """The number of codes from which the prior learns in each step of the GAN."""
    text_dropout: Fraction = 0.1
    """The share of codes that the prior learns without their caption. Guidance needs some."""
    guidance: Annotated[float, Field(ge=0, le=MOST_GUIDANCE)] = 3.0
    """Classifier-free guidance; 1 is none. More follows the caption better, and varies less."""
    limit: PositiveFactor | None = None
    """The largest root mean square to which guidance may push a code, where real images' codes have about 1. A prior
    that has learned few captions is otherwise guided to codes that the decoder has never seen."""
    sampling_steps: Few = 16
    """The prior's sampling steps from noise to a code."""
    eta: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of the noise that each sampling step renews. 0 gives Euler's method."""
    optimiser: PriorOptimiser = PriorOptimiser()


class LatentOptions(ModulatedOptions):
    code: CodeSettings = CodeSettings()
    prior: PriorSettings = PriorSettings()
    first_size: Literal[8, 16, 32, 64, 128, 256] | None = None
    """The side of the decoder's first stage. Each doubling up to `size` then adds a stage, which takes the next of
    the `widths`, or else their last."""
    depth: Depth = 0
    """Residual blocks before each upsampling block of the decoder's first stage."""
    embedding: Width | None = None
    """The width of the decoder's learned embedding of the code. Without one, it reads a fixed projection."""
    skip: Annotated[bool, IN_LATER_STAGES] = False
    """Each later stage adds detail to the enlarged image of the stage before, and at first adds none."""
    code_dropout: Fraction = 0.0
    """In training, the decoder goes without up to this share of a code's weakest components, so it can read coarser
    codes too."""
    frozen_decoder: bool = False
    """The decoder keeps the weights of the `starter` or of `--start-from`. Only the prior learns, by flow matching and
    by the losses that compare its images with their captions."""
    tiled_mask: Ignored[bool] = False  # the cells of a code have no padding

    def at_size(self, size: int) -> Self:
        """With one of the `widths` for each stage that the decoder has."""
        if self.first_size is None:
            return self
        stages = max(size // self.first_size, 1).bit_length()
        return self.model_copy(update={"widths": (*self.widths, *self.widths[-1:] * stages)[:stages]})
