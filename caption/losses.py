"""A captioner's loss terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.caption.captioner import Captioner, CaptionerOutput
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Stepwise
from mirrorlab.training import distributed
from mirrorlab.training.job import Term, weighted


@dataclass(frozen=True)
class CaptionStep:
    reading: CaptionerOutput
    sentence: Tensor | None  # [N, D], from the shared text encoder; a target, never an input
    through_backbone: Callable[[], CaptionerOutput]  # the same reading anew, with gradient for a backbone that is tuned


def mean_loss(reading: CaptionerOutput) -> Tensor:
    return reading.loss.sum() / distributed.mean(reading.counts.sum()).clamp(min=1)


def coverage(step: CaptionStep) -> Tensor:
    """The doubly stochastic penalty: over a caption, every region should be looked at about once."""
    assert step.reading.attention is not None
    looked = (step.reading.attention * step.reading.mask[..., None]).sum(dim=1)
    return (1 - looked).square().sum() / max(looked.numel(), 1)


def sentence(step: CaptionStep) -> Tensor:
    """Draws the captioner's summary of the image toward the shared encoder's sentence vector."""
    assert step.reading.sentence is not None and step.sentence is not None
    return 1 - F.cosine_similarity(step.reading.sentence, step.sentence, dim=-1).mean()


def _own(name: str, step: CaptionStep) -> Tensor:
    return step.reading.own[name]


TERMS: dict[str, Term] = {"words": lambda step: mean_loss(step.reading), "coverage": coverage, "sentence": sentence}
BACKBONE_TERMS: dict[str, tuple[float, Term]] = {"words": (1.0, lambda step: mean_loss(step.through_backbone()))}


def terms_of(model: type[Captioner], settings: CaptionSettings) -> dict[str, tuple[float, Term]]:
    """Coverage and the sentence vector concern only the models that write word by word here."""
    weights = dict.fromkeys(model.own_losses, 1.0) | settings.losses
    if not issubclass(model, Stepwise):
        weights |= {"coverage": 0.0, "sentence": 0.0}
    return weighted("caption.losses", weights, TERMS | {name: partial(_own, name) for name in model.own_losses})
