"""The losses that regularise either network, or draw a generated image toward the real one."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.errors import InputError
from mirrorlab.t2i.generators.base import generator_class
from mirrorlab.t2i.losses.base import cannot_have, d_loss, g_loss, total
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep


def _check_kl(settings: GanSettings, size: int) -> None:
    if not (generator_class(settings.generator).conditions and settings.generator.augmented):
        raise InputError("This generator has no conditioning augmentation. Set t2i.generator.losses.kl=0.")


@g_loss("kl", _check_kl)
def kl(step: GanStep) -> Tensor:
    """The KL divergence of the condition from a standard normal. Published weights assume a mean over dimensions."""
    condition = step.generated.condition
    if condition is None or condition.log_variance is None:
        raise cannot_have(step.settings, "kl")
    mean = condition.mean.float()
    log_variance = condition.log_variance.float()
    return (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2


def _check_colour(settings: GanSettings, size: int) -> None:
    if len(generator_class(settings.generator).sizes(settings.generator, size)) < 2:
        raise InputError("The colour loss compares stages that train together, and this generator has only one.")


@g_loss("colour", _check_colour)
def colour_consistency(step: GanStep) -> Tensor:
    """StackGAN++: each stage's pixels should have the mean and covariance of the stage before."""
    moments = []
    for images in step.generated.images:
        pixels = images.flatten(2)  # [B, 3, H W]
        mean = pixels.mean(dim=2, keepdim=True)
        moments.append((mean, (pixels - mean) @ (pixels - mean).mT / pixels.shape[2]))
    return total(
        F.mse_loss(after[0], before[0].detach()) + 5 * F.mse_loss(after[1], before[1].detach())
        for before, after in pairwise(moments)
    )


@g_loss("perceptual")
def perceptual(step: GanStep) -> Tensor:
    """ControlGAN: the backbone's finest map should be that of the real image."""
    return F.mse_loss(step.fake.features.maps[0], step.real.features.maps[0])


@g_loss("pixels")
def pixels(step: GanStep) -> Tensor:
    """The L1 distance to the real image, as in sg2im."""
    return F.l1_loss(step.generated.images[-1].float(), step.batch.images)


@d_loss("gradient_penalty")
def gradient_penalty(step: GanStep) -> Tensor:
    """DF-GAN's matching-aware gradient penalty: at real pairs, the logit should be flat in image and sentence."""
    sentence = step.sentence_embedding.detach().requires_grad_()
    logits = total(head.conditional(real, sentence).sum() for head, real, _ in step.d_features("conditional"))
    gradients = torch.autograd.grad(logits, [*step.real_inputs, sentence], create_graph=True, materialize_grads=True)
    squared_norms = torch.stack([gradient.float().square().flatten(1).sum(dim=1) for gradient in gradients]).sum(dim=0)
    return squared_norms.pow(3).mean()  # the norm to the power p = 6
