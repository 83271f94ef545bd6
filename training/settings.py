"""The base of all settings, and those that every training stage has."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


@dataclass(frozen=True)
class Limit:
    """The most that may be asked for. A stored run may hold more, where a huge number stood for "no end" or "all"."""

    most: float


NameOrNone = Annotated[str | None, BeforeValidator(lambda name: None if name == "none" else name)]
"""A recipe's file turns it off by the text "none", since TOML has no null."""
Fraction = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(gt=0, le=2**16)]
Depth = Annotated[int, Field(ge=0, le=256)]
PositiveDepth = Annotated[int, Field(gt=0, le=256)]
Few = Annotated[int, Field(gt=0), Limit(1024)]
Batch = Annotated[int, Field(ge=2), Limit(2**16)]
Count = Annotated[int, Field(ge=0), Limit(10**9)]
PositiveCount = Annotated[int, Field(gt=0), Limit(10**9)]
Factor = Annotated[float, Field(ge=0), Limit(1e38)]  # about the most that fp32 holds
PositiveFactor = Annotated[float, Field(gt=0), Limit(1e38)]
Weights = dict[str, Factor]
"""Loss terms by name. A term of weight 0 is not computed."""


class Settings(BaseModel):
    """Typed and frozen. A stored run lacks fields added after it: `migrate` fills those whose default would change it.

    A field's docstring is its entry in the manual.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def of(cls, table: "Settings") -> Self:
        """A whole table, seen as one part's options."""
        assert isinstance(table, cls)
        return table


class OptimiserSettings(Settings):
    """Adam. The rate follows the step alone, never the planned length, so any run can be trained longer."""

    rate: PositiveFactor = 2e-4
    """The learning rate."""
    betas: tuple[Fraction, Fraction] = (0.5, 0.999)
    """Adam's two decay rates."""
    weight_decay: Factor = 0.0
    """Decoupled weight decay, as in AdamW."""
    kernel_decay: Factor = 0.0
    """Further weight decay, on convolution kernels alone."""
    clip: PositiveFactor | None = None
    """The largest gradient norm."""
    warm_up: Count = 0
    """The steps over which the learning rate rises from zero."""
    decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The learning rate is multiplied by this factor every `decay_epochs`."""
    decay_epochs: PositiveCount = 1
    """Epochs between decays."""
    floor: Fraction = 0.0
    """The learning rate decays to no less than this share of `rate`."""

    def rate_at(self, step: int, steps_per_epoch: int) -> float:
        warmth = min(1.0, (step + 1) / (self.warm_up + 1))
        return self.rate * warmth * max(self.floor, self.decay ** (step // (steps_per_epoch * self.decay_epochs)))


class LoopSettings(Settings):
    """A stage ends after `steps` if they are given; else after `epochs` or its `share` of the run's minutes."""

    batch: Batch = 32
    """Images in a batch, over all processes."""
    accumulate: Annotated[int, Field(gt=0), Limit(2**16)] = 1
    """Batches whose gradients are averaged into one step."""
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"
    """The stage's precision. `auto` is bf16 where the hardware has it, and fp16 on older CUDA GPUs with tensor
    cores."""
    replay: bool = False
    """Replay the step as a CUDA graph, where the stage allows that."""
    steps: PositiveCount | None = None
    """This stage's exact steps."""
    epochs: Annotated[float, Field(gt=0), Limit(10**9)] = 100
    """The stage's most epochs, if no steps are given."""
    min_steps: Count = 0
    """Neither `epochs` nor `patience` ends the stage before this many steps. If you set one of those and not this, it
    is 0."""
    share: PositiveFactor = 1.0
    """The stage's share of the run's minutes."""
    frozen: bool = False
    """The stage takes no steps, and keeps the weights of `--start-from`."""
    average: Fraction = 0.999
    """The largest decay of the EMA. 0 turns the EMA off."""


FREE_FIELDS = frozenset({"steps", "epochs", "min_steps", "share", "precision", "replay"})
"""These say how long and how fast a stage trains, not what it is; they may change when a run is continued."""
