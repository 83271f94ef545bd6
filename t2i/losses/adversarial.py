"""The losses in which generator and discriminator oppose each other. Each is a sum over the discriminator's heads."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.discriminators.heads import Code
from mirrorlab.t2i.step import GanStep
from mirrorlab.training import distributed


def total(losses: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(losses)).sum()


def penalty(step: GanStep, logits: Tensor, real: bool) -> Tensor:
    """The discriminator's cost of each logit."""
    criterion = step.settings.discriminator.criterion
    logits = logits.float()
    if criterion == "least-squares":
        return (logits - float(real)).square()
    margin = logits if real else -logits
    return F.relu(1 - margin) if criterion == "hinge" else F.softplus(-margin)


def fooling(step: GanStep, logits: Tensor) -> Tensor:
    return (-logits.float() if step.settings.discriminator.criterion == "hinge" else penalty(step, logits, True)).mean()


def _following(rows: Tensor) -> Tensor:
    """Each example's successor in the joined batch. The very last has none, so the last process gets a row less."""
    every = distributed.gathered(rows)
    return every[1:][distributed.local_slice(len(every))]


def tell_real_from_fake(step: GanStep) -> Tensor:
    real, fake, _ = step.settings.discriminator.balance
    return total(
        real * penalty(step, head.unconditional(real_code), True).mean()
        + fake * penalty(step, head.unconditional(fake_code), False).mean()
        for head, real_code, fake_code in step.codes("unconditional")
    )


def _tell_pairs(step: GanStep, term: str, verdict: Callable[[Any, Code, Callable[[Tensor], Tensor]], Tensor]) -> Tensor:
    """Real images with their captions, against generated ones and against real ones with the next caption.

    `verdict` gets a head, a code, and a function that picks the rows of text to go with that code.
    """
    real, fake, wrong = step.settings.discriminator.balance
    alike = step.batch.alike
    losses = []
    differs = ~alike.diagonal(offset=distributed.local_slice(alike.shape[1]).start + 1)
    for head, real_code, fake_code in step.codes(term):
        losses.append(real * penalty(step, verdict(head, real_code, lambda rows: rows), True).mean())
        losses.append(fake * penalty(step, verdict(head, fake_code, lambda rows: rows), False).mean())
        if wrong:
            logits = verdict(head, real_code[: len(differs)], _following)
            cost = (penalty(step, logits, False).flatten() * differs).sum()
            losses.append(wrong * cost / distributed.mean(differs.sum()).clamp(min=1e-6))
    return total(losses)


def tell_pairs_apart(step: GanStep) -> Tensor:
    return _tell_pairs(step, "conditional", lambda head, code, pick: head.conditional(code, pick(step.meaning)))


def tell_words_apart(step: GanStep) -> Tensor:
    parts = vars(step.networks.generator.read(step.text)).values()
    return _tell_pairs(step, "words", lambda head, code, pick: head.by_word(code, TextFeatures(*map(pick, parts))))


def gradient_penalty(step: GanStep) -> Tensor:
    """DF-GAN's matching-aware penalty: the verdict should be flat, in image and sentence, at real pairs."""
    sentence = step.meaning.detach().requires_grad_()
    verdict = total(head.conditional(real, sentence).sum() for head, real, _ in step.codes("conditional"))
    slopes = torch.autograd.grad(verdict, [*step.real_inputs, sentence], create_graph=True, materialize_grads=True)
    return torch.stack([slope.float().square().flatten(1).sum(dim=1) for slope in slopes]).sum(dim=0).pow(3).mean()


def look_real(step: GanStep) -> Tensor:
    return total(fooling(step, head.unconditional(code)) for head, code in step.live_codes("unconditional"))


def look_like_a_pair(step: GanStep) -> Tensor:
    return total(fooling(step, head.conditional(code, step.meaning)) for head, code in step.live_codes("conditional"))


def show_the_words(step: GanStep) -> Tensor:
    text = step.networks.generator.read(step.text)
    return total(fooling(step, head.by_word(code, text)) for head, code in step.live_codes("words"))


def interpolation(step: GanStep) -> Tensor:
    """GAN-INT: images drawn from halfway between two captions should pass too. They get the words of both."""
    text = step.text
    part = distributed.local_slice(step.batch.alike.shape[1])
    sentence, words, mask = (distributed.gathered(rows).roll(1, 0)[part] for rows in vars(text).values())
    between = TextFeatures(
        (text.sentence + sentence) / 2, torch.cat([text.words, words], dim=1), torch.cat([text.mask, mask], dim=1)
    )
    return look_like_a_pair(replace(step, text=between))
