"""The settings of a captioner, and of its self-critical stage."""

from typing import Annotated, Literal

from pydantic import Field

from mirrorlab.corpus.framing import Framing
from mirrorlab.training.options import PartOptions
from mirrorlab.training.settings import (
    Batch,
    Count,
    Factor,
    Few,
    Fraction,
    Limit,
    LoopSettings,
    OptimiserSettings,
    PositiveCount,
    PositiveFactor,
    Weights,
)

MOST_CAPTION_GUIDANCE = 10


class CaptionOptions(LoopSettings):
    """Those of every captioner. A paper's own are in its file."""

    model: str = "sat"
    """The captioner, by its recipe's name."""
    tune: bool = False
    """Whether the model of the `pretrained` captioner is fine-tuned."""

    framing: Framing = "centre"
    """It sees the central square, or the whole image squashed to a square."""
    captions: Few = 1
    """Of each image in a batch. They share the work on the image."""
    region_dropout: Fraction = 0.0
    """The share of regions left out in training."""
    sampling_rise: Fraction = 0.0
    """Scheduled sampling: the rise, each epoch, in the share of previous words that the model supplies."""
    sampling_most: Fraction = 0.25
    """The largest such share."""
    losses: Weights = {"words": 1.0, "coverage": 1.0, "sentence": 1.0}  # noqa: RUF012
    """Weights of `words`, the doubly stochastic `coverage`, and the pull toward the `sentence` vector. A model's own
    terms, such as `attributes` or `pointing`, have weight 1 unless they are set here."""
    options: PartOptions = {}  # noqa: RUF012
    """The settings of your own captioner and losses, as `options.PART.KEY`."""
    optimiser: OptimiserSettings = OptimiserSettings(rate=4e-4, betas=(0.9, 0.999), clip=5.0)
    labelled: str | None = None
    """A folder of further images without captions, each in a folder that is named for what it shows."""
    labelled_batch: Batch = 8
    """Of those images, in each step."""
    labelled_after: Count = 500
    """Steps before they count. Until then the captioner learns the language that completes their captions."""
    trunk_rate: PositiveFactor = 0.05
    """A tuned backbone's share of the learning rate."""
    validation_pictures: PositiveCount = 256
    """Images captioned at each validation."""
    patience: PositiveCount | None = None
    """Epochs without a new best, after which this stage and `scst` end."""

    beam: Few = 3
    """The beam width in validation, reports and `mirrorlab caption`."""
    length_penalty: Annotated[float, Field(ge=0), Limit(10)] = 0.0
    """Captions are ranked by log-probability over length to this power."""


class GentleOptimiser(OptimiserSettings):
    """Its defaults hold also where only some of its keys are given."""

    rate: PositiveFactor = 5e-5
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    clip: PositiveFactor | None = 5.0


class SelfCriticalSettings(LoopSettings):
    enabled: bool = False
    """Add the self-critical stage, also to a finished run."""
    samples: Few = 5
    """Captions sampled for each image."""
    baseline: Literal["greedy", "others"] = "greedy"
    """The greedy caption's reward, or the mean of the other samples'."""
    optimiser: GentleOptimiser = GentleOptimiser()


class DiscriminativeOptimiser(GentleOptimiser):
    rate: PositiveFactor = 2e-3
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    warm_up: Count = 20


class DiscriminativeSettings(LoopSettings):
    epochs: Annotated[float, Field(gt=0), Limit(10**9)] = 20
    share: PositiveFactor = 0.07
    enabled: bool = False
    """Add the stage in which captions learn to lead back to their images, also to a finished run."""
    through: Literal["damsm", "prior", "generator"] = "damsm"
    """The way back: retrieval within the batch, the prior's loss on the image's code, or a generated image."""
    losses: Weights = {"weighted": 1.0}  # noqa: RUF012
    """Weights of the `weighted` cross-entropy, the `policy` gradient and the `straight_through` gradient."""
    references: Few = 10
    """Of `weighted`: the captions of an image among which one is drawn."""
    temperature: PositiveFactor = 0.2
    """Of that draw. A lower one keeps more to the caption that leads back best."""
    image_dropout: Fraction = 0.1
    """The share of those images that it gets blank, which guidance needs."""
    guidance: Annotated[float, Field(ge=1, le=MOST_CAPTION_GUIDANCE)] = 1.0
    """Classifier-free guidance when this captioner writes; 1 is none. It may change after training."""
    samples: Annotated[int, Field(ge=2), Limit(1024)] = 4
    """Captions sampled per image for the `policy` and `straight_through` losses."""
    cider: Factor = 4.0
    """The weight of CIDEr-D in the reward of the `policy` loss."""
    kl: Factor = 0.0
    """The weight of a penalty in that reward: the KL divergence from the captioner as it was before this stage."""
    unpaired: bool = False
    """Those two also learn from the uncaptioned images."""
    redescribes: bool = False
    """The GAN's stage waits for this captioner, and uses it in place of the earlier one."""
    optimiser: DiscriminativeOptimiser = DiscriminativeOptimiser()

    @property
    def sees_blanks(self) -> bool:
        return bool(self.losses.get("weighted") and self.image_dropout)

    @property
    def writes(self) -> bool:
        """Whether it learns from its own captions."""
        return any(self.losses.get(name) for name in ("policy", "straight_through"))
