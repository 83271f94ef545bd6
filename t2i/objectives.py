"""The loss terms of both GAN phases. Adversarial terms are sums over the discriminator's heads."""

from collections.abc import Iterable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.shared_encoders.damsm import contrast, cosines
from mirrorlab.t2i.discriminators import Head
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.job import Term

CONTRAST_SCALE = 10.0


def _total(losses: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(losses)).sum()


def _penalty(step: GanStep, margin: Tensor) -> Tensor:
    """The discriminator's cost, elementwise, of logits that should be high."""
    return F.relu(1 - margin) if step.settings.discriminator.criterion == "hinge" else F.softplus(-margin)


def _fooling(step: GanStep, logits: Tensor) -> Tensor:
    return (-logits if step.settings.discriminator.criterion == "hinge" else F.softplus(-logits)).mean()


def _matching(step: GanStep, codes: Iterable[tuple[Head, Tensor]]) -> Tensor:
    scores = (cosines(head.embed(code), step.meaning) for head, code in codes)  # type: ignore[operator]
    return _total(contrast(CONTRAST_SCALE * score, step.batch.alike) / 2 for score in scores)


def tell_real_from_fake(step: GanStep) -> Tensor:
    real, fake, _ = step.settings.discriminator.balance
    losses = []
    for head, real_code, fake_code in step.codes:
        on_real, on_fake = head.unconditional(torch.cat([real_code, fake_code])).chunk(2)
        losses.append(real * _penalty(step, on_real).mean() + fake * _penalty(step, -on_fake).mean())
    return _total(losses)


def tell_pairs_apart(step: GanStep) -> Tensor:
    """Real pictures with their captions, against generated ones and against real ones with the next caption."""
    real, fake, wrong = step.settings.discriminator.balance
    sentence = step.meaning
    differs = ~step.batch.alike.diagonal(offset=1)
    losses = []
    for head, real_code, fake_code in step.codes:
        losses.append(real * _penalty(step, head.conditional(real_code, sentence)).mean())
        losses.append(fake * _penalty(step, -head.conditional(fake_code, sentence)).mean())
        mismatched = _penalty(step, -head.conditional(real_code[:-1], sentence[1:])).flatten()
        losses.append(wrong * (mismatched * differs).sum() / differs.sum().clamp(min=1))
    return _total(losses)


def match_real(step: GanStep) -> Tensor:
    return _matching(step, ((head, real) for head, real, _ in step.codes))


def gradient_penalty(step: GanStep) -> Tensor:
    """DF-GAN's matching-aware penalty: the verdict should be flat, in picture and sentence, at real pairs."""
    inputs = [tensor.detach().requires_grad_() for tensor in (*step.inputs(step.real), step.meaning)]
    codes = step.networks.discriminator(inputs[:-1])
    verdict = _total(head.conditional(code, inputs[-1]).sum() for head, code in codes)
    slopes = torch.autograd.grad(verdict, inputs, create_graph=True)
    return torch.stack([slope.square().flatten(1).sum(dim=1) for slope in slopes]).sum(dim=0).pow(3).mean()


def look_real(step: GanStep) -> Tensor:
    return _total(_fooling(step, head.unconditional(code)) for head, code in step.live_codes)


def look_like_a_pair(step: GanStep) -> Tensor:
    return _total(_fooling(step, head.conditional(code, step.meaning)) for head, code in step.live_codes)


def match_generated(step: GanStep) -> Tensor:
    return _matching(step, step.live_codes)


def kl(step: GanStep) -> Tensor:
    """Of the condition from a standard normal; a mean over dimensions, as the published weights assume."""
    assert step.generated.condition is not None
    mean, log_variance = step.generated.condition.mean, step.generated.condition.log_variance
    return (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2


def colour_consistency(step: GanStep) -> Tensor:
    """StackGAN++: each stage's pixels should have the mean and covariance of the stage before."""
    moments = []
    for pictures in step.generated.pictures:
        pixels = pictures.flatten(2)  # [B, 3, H W]
        mean = pixels.mean(dim=2, keepdim=True)
        moments.append((mean, (pixels - mean) @ (pixels - mean).mT / pixels.shape[2]))
    return _total(
        F.mse_loss(after[0], before[0].detach()) + 5 * F.mse_loss(after[1], before[1].detach())
        for before, after in pairwise(moments)
    )


def damsm(step: GanStep) -> Tensor:
    pairs = step.fake.features, step.text, step.batch.alike
    return step.networks.damsm.word_loss(*pairs) + step.networks.damsm.sentence_loss(*pairs)


def redescription(step: GanStep) -> Tensor:
    """MirrorGAN's STREAM loss: the frozen captioner should find the caption again in the generated picture."""
    assert step.networks.redescriber is not None
    return step.networks.redescriber.nll(step.fake.features, step.batch.text).mean()


DISCRIMINATOR_TERMS: dict[str, Term] = {
    "unconditional": tell_real_from_fake,
    "conditional": tell_pairs_apart,
    "contrastive": match_real,
    "gradient_penalty": gradient_penalty,
}
GENERATOR_TERMS: dict[str, Term] = {
    "unconditional": look_real,
    "conditional": look_like_a_pair,
    "contrastive": match_generated,
    "kl": kl,
    "colour": colour_consistency,
    "damsm": damsm,
    "redescription": redescription,
}
