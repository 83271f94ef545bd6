"""A captioner's loss terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.caption.captioner import COMMON_LOSSES, Captioner, CaptionerOutput
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.corpus.batches import Text
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training import distributed
from mirrorlab.training.job import Term, weighted


@dataclass(frozen=True)
class CaptionStep:
    image: ImageFeatures
    text: Text
    output: CaptionerOutput
    sentence: Tensor | None  # [N, D], from the shared text encoder; a target, never an input
    through_backbone: Callable[[], CaptionerOutput]  # the same pass anew, with gradient for a backbone that is tuned
    number: int = 0


def mean_loss(output: CaptionerOutput) -> Tensor:
    return output.loss.sum() / distributed.mean(output.counts.sum()).clamp(min=1)


def coverage(step: CaptionStep) -> Tensor:
    """The doubly stochastic penalty: over a caption, every region should get a total attention of about 1."""
    assert step.output.attention is not None
    total = (step.output.attention * step.output.mask[..., None]).sum(dim=1)
    return (1 - total).square().sum() / max(total.numel(), 1)


def sentence(step: CaptionStep) -> Tensor:
    """Draws the captioner's summary of the image toward the shared encoder's sentence vector."""
    assert step.output.sentence is not None and step.sentence is not None
    return 1 - F.cosine_similarity(step.output.sentence, step.sentence, dim=-1).mean()


def _own(name: str, step: CaptionStep) -> Tensor:
    return step.output.own[name]


TERMS: dict[str, Term] = {"words": lambda step: mean_loss(step.output), "coverage": coverage, "sentence": sentence}
BACKBONE_TERMS: dict[str, tuple[float, Term]] = {"words": (1.0, lambda step: mean_loss(step.through_backbone()))}


def terms_of(model: type[Captioner], settings: CaptionOptions) -> dict[str, tuple[float, Term]]:
    """The weight and the function of each loss that this captioner has."""
    weights = dict.fromkeys(model.own_losses, 1.0) | settings.losses
    weights |= {name: 0.0 for name in COMMON_LOSSES if name not in model.common_losses}
    return weighted("caption.losses", weights, TERMS | {name: partial(_own, name) for name in model.own_losses})
