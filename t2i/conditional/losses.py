"""The loss terms that only generators with an extra input have."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.t2i.losses.adversarial import fooling, penalty
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.job import Term


def tell_followed_apart(step: GanStep) -> Tensor:
    """Real images with their input, against generated ones and against real ones with another's."""
    real, fake, wrong = step.settings.discriminator.balance
    judge = step.networks.discriminator.judge
    loss = real * penalty(step, step.real_verdict.logits, True).mean()
    loss = loss + fake * penalty(step, judge(step.generated.images[-1].detach(), step.text).logits, False).mean()
    if wrong:
        loss = loss + wrong * penalty(step, judge(step.batch.images, step.text, mismatched=True).logits, False).mean()
    return loss


def pixels(step: GanStep) -> Tensor:
    return F.l1_loss(step.generated.images[-1].float(), step.batch.images)


def _own(name: str, step: GanStep) -> Tensor:
    return step.generated.losses[name]


JUDGED = ("given", "naming")
OWN = ("boxes", "masks", "correction")
DISCRIMINATOR_TERMS: dict[str, Term] = {"given": tell_followed_apart, "naming": lambda step: step.real_verdict.naming()}
GENERATOR_TERMS: dict[str, Term] = {
    "given": lambda step: fooling(step, step.live_verdict.logits),
    "naming": lambda step: step.live_verdict.naming(),
    "pixels": pixels,
    **{name: partial(_own, name) for name in OWN},
}
