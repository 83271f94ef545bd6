"""Settings of the text-to-image stage. The defaults are AttnGAN's for CUB."""

from typing import Annotated, Literal

from pydantic import Field

from mirrorlab.corpus.framing import Framing
from mirrorlab.training.settings import (
    Depth,
    Factor,
    Few,
    Fraction,
    Limit,
    LoopSettings,
    OptimiserSettings,
    PositiveCount,
    PositiveFactor,
    Settings,
    Weights,
    Width,
)

COLOUR_WORDS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "white", "black", "brown")


class GeneratorSettings(Settings):
    kind: str = "stacked"
    noise: Width = 100
    categorical: bool = False  # the latent vector is one of `noise` codes, which suits data made of separate layouts
    condition: Width = 100
    augmented: bool = True  # the condition is drawn around the sentence; otherwise it is the sentence, compressed
    condition_noise: Factor = 1.0  # scales the noise of conditioning augmentation
    unit_text: bool = False  # word and sentence features are scaled to a mean square of 1
    widths: tuple[Width, ...] = Field((32, 32, 32), min_length=1)  # one a stage; each stage doubles the side
    max_width: PositiveCount = 2048  # below the first stage, widths double with each halving, up to this
    enlarge: Literal[2, 4] = 4  # of "two-stage": from the sketch to the image
    refiner: str = "word-attention"
    tiled_mask: bool = False  # the official attention's defect: pixels get the padding masks of their batch mates
    residual_blocks: Depth = 2
    gated: bool = True  # upsampling blocks end in a GLU; otherwise in a leaky ReLU, at half the cost
    modulated: bool = False  # noise and sentence scale and shift every upsampling block
    style_text: Factor = 1.0  # scales the sentence there; less leaves more to the noise
    seed_text: bool = True  # when modulated, the first map is made from the sentence too, not only from the noises
    side_pictures: bool = True  # every stage of "stacked" gives an image to the discriminator, not only the last
    word_cues: bool = False  # each pixel's words scale and shift every upsampling block
    orthogonal: bool = True  # initial weights; otherwise torch's own
    objects: Few = 8  # of a layout or a graph, the largest so many are drawn
    keypoints: Few = 15  # the most kinds that the data may have
    captions: Few = 3  # of "several-captions"
    frames: Annotated[int, Field(ge=2), Limit(1024)] = 5  # of a story, in training
    swaps: tuple[str, ...] = COLOUR_WORDS  # "editing" learns from captions with one of these changed for another
    losses: Weights = {"unconditional": 1.0, "conditional": 1.0, "kl": 1.0}  # noqa: RUF012
    lazy: dict[str, PositiveCount] = {}  # noqa: RUF012
    every: PositiveCount = 1  # it learns once in so many of the discriminator's steps
    optimiser: OptimiserSettings = OptimiserSettings()


class DiscriminatorSettings(Settings):
    kind: str = "stacked"
    width: Width = 64
    spectral: bool = False  # stacked heads use spectral in place of batch normalisation
    reads: Literal["sentence", "condition"] = "sentence"  # or the mean of the generator's augmented condition
    whole: bool = False  # feature heads also score the whole image, not only its patches
    gain: PositiveFactor = (
        1.0  # on the first layer of the heads on the backbone, which spectral normalisation keeps small
    )
    residual_gain: Factor = 0.0  # at which the residual branches of "one-way" start
    dense: bool = False  # those heads also give a logit for each single feature vector
    classes: Annotated[int, Field(ge=0, le=10**6)] = (
        0  # stacked heads can also name an image's class, among at most so many
    )
    criterion: Literal["cross-entropy", "hinge", "least-squares"] = "cross-entropy"
    # The weights of real, generated and wrongly captioned images in the adversarial terms.
    balance: tuple[Factor, Factor, Factor] = (1 / 2, 1 / 3, 1 / 3)
    losses: Weights = {"unconditional": 1.0, "conditional": 1.0}  # noqa: RUF012
    lazy: dict[str, PositiveCount] = {}  # noqa: RUF012
    optimiser: OptimiserSettings = OptimiserSettings()


class AugmentSettings(Settings):
    flip: bool = True  # real images whose caption names no side
    crop: Annotated[float, Field(ge=1, le=2)] = 1.0  # real images are cut from ones this much larger
    crop_from: Framing = "centre"  # their central square, or anywhere along the longer side too
    shift: Fraction = 0.0  # real and generated images move by up to this share of their side before D sees them


class PlannerSettings(LoopSettings):
    width: Width = 128
    optimiser: OptimiserSettings = OptimiserSettings()


class SketchSettings(LoopSettings):
    decay_epochs: PositiveCount | None = None  # of both optimisers in this stage, in place of their own


class GanSettings(LoopSettings):
    layout: PlannerSettings = PlannerSettings()  # the box generator of an "object-driven" one
    sketch: SketchSettings = SketchSettings()  # the first stage of a "two-stage" generator
    generator: GeneratorSettings = GeneratorSettings()
    discriminator: DiscriminatorSettings = DiscriminatorSettings()
    augment: AugmentSettings = AugmentSettings()

    def uses(self, term: str) -> bool:
        return self.generator.losses.get(term, 0) > 0 or self.discriminator.losses.get(term, 0) > 0
