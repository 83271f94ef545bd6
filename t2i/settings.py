"""Settings of the text-to-image stage. The defaults are AttnGAN's for CUB."""

from typing import Annotated, Literal

from pydantic import Field

from mirrorlab.corpus.framing import Framing
from mirrorlab.training.options import PartOptions
from mirrorlab.training.settings import (
    Batch,
    Count,
    Depth,
    Factor,
    Few,
    Fraction,
    Limit,
    LoopSettings,
    OptimiserSettings,
    PositiveCount,
    PositiveDepth,
    PositiveFactor,
    Settings,
    Weights,
    Width,
)

MOST_GUIDANCE = 100
COLOUR_WORDS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "white", "black", "brown")


class CodeSettings(Settings):
    summary: Width = 32
    """Of a `latent` generator's code: the principal components of the whole image."""
    semantic: Depth = 24
    """Those of its DAMSM embedding, which holds what captions speak of."""
    grid: Literal[2, 4, 8] = 4
    """The side of its grid of cells."""
    channels: Width = 8
    """The principal components of each cell."""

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
    """Of a `latent` generator's prior: the size of a token, a multiple of 32."""
    layers: PositiveDepth = 3
    """Its transformer blocks."""
    mlp_width: Annotated[int, Field(ge=0, le=2**16)] = 320
    """The width of its MLP, which draws the code's part for the whole image; with 0, the transformer does."""
    batch: Batch = 32
    """The codes from which it learns in each of the GAN's batches."""
    text_dropout: Fraction = 0.1
    """The share of those that it gets without a caption, which guidance needs."""
    guidance: Annotated[float, Field(ge=0, le=MOST_GUIDANCE)] = 3.0
    """Classifier-free guidance; 1 is none. More follows the caption better, and varies less."""
    sampling_steps: Few = 16
    """Steps from noise to a code."""
    eta: Annotated[float, Field(ge=0, le=1)] = 0.5
    """How much of the noise each of them renews; 0 gives Euler's method."""
    optimiser: PriorOptimiser = PriorOptimiser()


class GeneratorSettings(Settings):
    kind: str = "stacked"
    """The generator; `mirrorlab recipes NAME` shows a recipe's."""
    noise: Width = 100
    """The size of the latent vector z."""
    categorical: bool = False
    """z is one of `noise` codes, which suits data made of separate layouts."""
    condition: Width = 100
    """The size of the conditioning vector c."""
    augmented: bool = True
    """Conditioning augmentation; otherwise c is the sentence through one layer."""
    condition_noise: Factor = 1.0
    """Scales the noise of conditioning augmentation."""
    unit_text: bool = False
    """Word and sentence features are scaled to a mean square of 1."""
    widths: tuple[Width, ...] = Field((32, 32, 32), min_length=1)
    """Channels of each stage; each stage doubles the side."""
    max_width: PositiveCount = 2048
    """Below the first stage, channels double with each halving of the side, up to this."""
    enlarge: Literal[2, 4] = 4
    """Of `two-stage`: Stage II's side over Stage I's."""
    refiner: str = "word-attention"
    """Between stages: `joint`, `word-attention`, `global-local-attention`, `channel-attention`, `memory`,
    `gated-attention`, `aspect-redrawing`, or your own."""
    tiled_mask: bool = False
    """The official attention's defect: pixels get the padding masks of their batch mates."""
    residual_blocks: Depth = 2
    """After each refiner."""
    gated: bool = True
    """Upsampling blocks end in a GLU; otherwise in a leaky ReLU, at half the cost."""
    modulated: bool = False
    """z and the sentence scale and shift every upsampling block."""
    style_text: Factor = 1.0
    """Scales the sentence there; less leaves more to z."""
    seed_text: bool = True
    """When modulated, the first map is made from the sentence too."""
    side_pictures: bool = True
    """Every stage gives an image to the discriminator, not only the last."""
    word_cues: bool = False
    """Each pixel's words scale and shift every upsampling block."""
    orthogonal: bool = True
    """Orthogonal initial weights; otherwise torch's own."""
    objects: Few = 8
    """Of a layout or a graph, the largest so many are drawn."""
    keypoints: Few = 15
    """The most kinds of keypoint that the data may have."""
    captions: Few = 3
    """How many `several-captions` reads."""
    frames: Annotated[int, Field(ge=2), Limit(1024)] = 5
    """Of a story, in training."""
    swaps: tuple[str, ...] = COLOUR_WORDS
    """An editor learns from captions with one of these words changed for another."""
    mapping_layers: Depth = 8
    """Of a style generator's mapping network."""
    glimpses: Few = 32
    """The steps in which `align-draw` draws."""
    losses: Weights = {"unconditional": 1.0, "conditional": 1.0, "kl": 1.0}  # noqa: RUF012
    """The weights of its losses, by name."""
    lazy: dict[str, PositiveCount] = {}  # noqa: RUF012
    """A loss with a number n here is computed every n steps, at n times its weight."""
    options: PartOptions = {}  # noqa: RUF012
    """The settings of your own generator, refiner and losses, as `options.PART.KEY`."""
    every: PositiveCount = 1
    """It learns once in so many of the discriminator's steps."""
    optimiser: OptimiserSettings = OptimiserSettings()
    code: CodeSettings = CodeSettings()
    prior: PriorSettings = PriorSettings()


class DiscriminatorSettings(Settings):
    kind: str = "stacked"
    """The discriminator; `mirrorlab recipes NAME` shows a recipe's."""
    width: Width = 64
    """Channels."""
    spectral: bool = False
    """Spectral in place of batch normalisation."""
    reads: Literal["sentence", "condition"] = "sentence"
    """It gets the sentence, or the mean of the generator's c."""
    whole: bool = False
    """Of `feature`: heads also score the whole image, not only its patches."""
    gain: PositiveFactor = 1.0
    """Of `feature`: a factor on the first layer of the backbone's heads, which spectral normalisation keeps small."""
    residual_gain: Factor = 0.0
    """Of `one-way`: the gain at which its residual branches start."""
    dense: bool = False
    """Of `feature`: the backbone's heads also score each feature vector by itself."""
    classes: Annotated[int, Field(ge=0, le=10**6)] = 0
    """The most classes of the auxiliary classifier. A label may list several, with commas."""
    criterion: Literal["cross-entropy", "hinge", "least-squares"] = "cross-entropy"
    """The adversarial loss."""
    balance: tuple[Factor, Factor, Factor] = (1 / 2, 1 / 3, 1 / 3)
    """The weights of real, generated and wrongly captioned images in it."""
    losses: Weights = {"unconditional": 1.0, "conditional": 1.0}  # noqa: RUF012
    """The weights of its losses, by name."""
    lazy: dict[str, PositiveCount] = {}  # noqa: RUF012
    """As the generator's."""
    options: PartOptions = {}  # noqa: RUF012
    """Those of your own discriminator and losses."""
    optimiser: OptimiserSettings = OptimiserSettings()


class AugmentSettings(Settings):
    flip: bool = True
    """Mirror real images at random, unless the caption was cut or names a side in one of ten languages."""
    crop: Annotated[float, Field(ge=1, le=2)] = 1.0
    """Real images are cut from ones this much larger."""
    crop_from: Framing = "centre"
    """From their central square, or anywhere along the longer side too."""
    shift: Fraction = 0.0
    """Real and generated images move by up to this share of their side before D sees them."""


class PlannerSettings(LoopSettings):
    width: Width = 128
    """Of Obj-GAN's box generator."""
    optimiser: OptimiserSettings = OptimiserSettings()


class SketchSettings(LoopSettings):
    decay_epochs: PositiveCount | None = None
    """Replaces both optimisers' `decay_epochs` in StackGAN's Stage I."""


class GanSettings(LoopSettings):
    layout: PlannerSettings = PlannerSettings()  # the box generator of an "object-driven" one
    sketch: SketchSettings = SketchSettings()  # the first stage of a "two-stage" generator
    generator: GeneratorSettings = GeneratorSettings()
    discriminator: DiscriminatorSettings = DiscriminatorSettings()
    augment: AugmentSettings = AugmentSettings()

    def uses(self, term: str) -> bool:
        return self.generator.losses.get(term, 0) > 0 or self.discriminator.losses.get(term, 0) > 0
