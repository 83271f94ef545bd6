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
    """Whether the captioner sees an image's central square, or the whole image squashed to a square."""
    captions: Few = 1
    """Captions per image in a batch. They share the work on that image."""
    region_dropout: Fraction = 0.0
    """The share of regions left out in training."""
    sampling_rise: Fraction = 0.0
    """Scheduled sampling: the rise, each epoch, in the share of previous words that the model supplies."""
    sampling_most: Fraction = 0.25
    """The largest share of previous words that the model supplies in scheduled sampling."""
    losses: Weights = {"words": 1.0, "coverage": 1.0, "sentence": 1.0}  # noqa: RUF012
    """Weights of `words`, the doubly stochastic `coverage`, and the pull toward the `sentence` vector. A model's own
    terms, such as `attributes` or `pointing`, have weight 1 unless they are set here."""
    options: PartOptions = {}  # noqa: RUF012
    """The settings of your own captioner and losses, as `options.PART.KEY`."""
    optimiser: OptimiserSettings = OptimiserSettings(rate=4e-4, betas=(0.9, 0.999), clip=5.0)
    labelled: str | None = None
    """A folder of further images without captions, each in a folder that is named for what it shows."""
    labelled_batch: Batch = 8
    """Images from `caption.labelled` in each step."""
    labelled_after: Count = 500
    """Steps before the labelled images count. Until then, the captioner learns the language with which it completes
    their captions."""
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
    """The baseline of the reward: that of the greedy caption, or the mean of the other samples' rewards."""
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
    """How a caption is traced back to its image: by retrieval within the batch, by the prior's loss on the image's
    code, or by a generated image."""
    losses: Weights = {"weighted": 1.0}  # noqa: RUF012
    """Weights of the `weighted` cross-entropy, the `policy` gradient and the `straight_through` gradient."""
    references: Few = 10
    """The number of an image's captions among which the `weighted` loss samples one."""
    temperature: PositiveFactor = 0.2
    """The temperature at which the `weighted` loss samples a caption. A lower one favours the caption that best leads
    back to its image."""
    image_dropout: Fraction = 0.1
    """The share of images that are blank under the `weighted` loss. Guidance needs some."""
    guidance: Annotated[float, Field(ge=1, le=MOST_CAPTION_GUIDANCE)] = 1.0
    """Classifier-free guidance when this captioner writes; 1 is none. It may change after training."""
    samples: Annotated[int, Field(ge=2), Limit(1024)] = 4
    """Captions sampled per image for the `policy` and `straight_through` losses."""
    cider: Factor = 4.0
    """The weight of CIDEr-D in the reward of the `policy` loss."""
    kl: Factor = 0.0
    """The weight of a penalty in the `policy` reward: the KL divergence from the captioner as it was before this
    stage."""
    unpaired: bool = False
    """The `policy` and `straight_through` losses also learn from the uncaptioned images."""
    redescribes: bool = False
    """The GAN's stage waits for the discriminative captioner, and re-describes with it."""
    optimiser: DiscriminativeOptimiser = DiscriminativeOptimiser()

    @property
    def sees_blanks(self) -> bool:
        return bool(self.losses.get("weighted") and self.image_dropout)

    @property
    def writes(self) -> bool:
        """Whether it learns from its own captions."""
        return any(self.losses.get(name) for name in ("policy", "straight_through"))
