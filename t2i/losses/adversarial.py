"""The losses in which generator and discriminator oppose each other. Each is a sum over the discriminator's heads."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.t2i.base.discriminator import Features, Head
from mirrorlab.t2i.losses.base import d_loss, g_loss
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training import distributed

PickRows = Callable[[Tensor], Tensor]


def d_criterion(step: GanStep, logits: Tensor, real: bool) -> Tensor:
    """The discriminator's loss for each logit."""
    criterion = step.settings.discriminator.criterion
    logits = logits.float()
    if criterion == "least-squares":
        return (logits - float(real)).square()
    margin = logits if real else -logits
    return F.relu(1 - margin) if criterion == "hinge" else F.softplus(-margin)


def g_criterion(step: GanStep, *logits: Tensor) -> Tensor:
    """The generator's mean loss in the non-saturating form, summed over the logits of several heads."""
    hinge = step.settings.discriminator.criterion == "hinge"
    return _sum_of_means(torch.neg if hinge else partial(d_criterion, step, real=True), logits)


def _sum_of_means(criterion: Callable[[Tensor], Tensor], logits: Sequence[Tensor]) -> Tensor:
    """The criterion runs once for all heads, since a GPU takes longer to launch such operators than to run them."""
    if len(logits) == 1:
        return criterion(logits[0].float()).mean()
    every = torch.cat([of_head.flatten() for of_head in logits]).float()
    counts = [every.new_full((), of_head.numel()).expand(of_head.numel()) for of_head in logits]
    return (criterion(every) / torch.cat(counts)).sum()


def real_against_fake(step: GanStep, logits: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """The discriminator's loss, summed over pairs of logits: of what is real, and of what is generated."""
    real_weight, fake_weight, _ = step.settings.discriminator.balance
    of_real, of_fake = zip(*logits, strict=True)
    real = _sum_of_means(partial(d_criterion, step, real=True), of_real)
    fake = _sum_of_means(partial(d_criterion, step, real=False), of_fake)
    return real_weight * real + fake_weight * fake


@d_loss("unconditional")
def d_unconditional(step: GanStep) -> Tensor:
    heads = step.d_features("unconditional")
    return real_against_fake(step, ((head.unconditional(real), head.unconditional(fake)) for head, real, fake in heads))


@g_loss("unconditional", trained_by="unconditional")
def g_unconditional(step: GanStep) -> Tensor:
    return g_criterion(step, *(head.unconditional(fake) for head, fake in step.g_features("unconditional")))


def _own_rows(rows: Tensor) -> Tensor:
    return rows


def next_rows(rows: Tensor) -> Tensor:
    """Each example's successor in the joined batch. The very last has none, so the last process gets a row less."""
    every = distributed.gathered(rows)
    return every[1:][distributed.local_slice(len(every))]


def differs_from_next(step: GanStep) -> Tensor:
    """Whether each of the `next_rows` is a negative for its example."""
    alike = step.batch.alike
    return ~alike.diagonal(offset=distributed.local_slice(alike.shape[1]).start + 1)


def matching_aware(step: GanStep, loss: str, logits_of: Callable[[Head, Features, PickRows], Tensor]) -> Tensor:
    """GAN-CLS: real images with their captions, against generated ones and against real ones with the next caption.

    `logits_of` gets a head, its features, and a function that picks the rows of text to go with them.
    """
    heads = step.d_features(loss)
    pairs = ((logits_of(head, real, _own_rows), logits_of(head, fake, _own_rows)) for head, real, fake in heads)
    matched = real_against_fake(step, pairs)
    if not (wrong_weight := step.settings.discriminator.balance[2]):
        return matched
    differs = differs_from_next(step)
    logits = torch.stack([logits_of(head, real[: len(differs)], next_rows).flatten() for head, real, _ in heads])
    wrong = (d_criterion(step, logits, real=False) * differs).sum()
    return matched + wrong_weight * wrong / distributed.mean(differs.sum()).clamp(min=1e-6)


@d_loss("conditional")
def d_conditional(step: GanStep) -> Tensor:
    def logits_of(head: Head, features: Features, pick: PickRows) -> Tensor:
        return head.conditional(features, pick(step.sentence_embedding))

    return matching_aware(step, "conditional", logits_of)


@g_loss("conditional", trained_by="conditional")
def g_conditional(step: GanStep) -> Tensor:
    heads = step.g_features("conditional")
    return g_criterion(step, *(head.conditional(fake, step.sentence_embedding) for head, fake in heads))


def check_reads_sentence(settings: GanSettings, size: int) -> None:
    if settings.discriminator.reads == "condition":
        raise InputError("A discriminator that reads words needs t2i.discriminator.reads=sentence.")
