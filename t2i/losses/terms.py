"""The loss terms of both GAN phases by name, and those that need no discriminator."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.t2i.conditional import losses as given
from mirrorlab.t2i.losses import adversarial, contrastive
from mirrorlab.t2i.losses.adversarial import total
from mirrorlab.t2i.losses.contrastive import of_real
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.job import Phase, Term, weighted


def kl(step: GanStep) -> Tensor:
    """Of the condition from a standard normal; a mean over dimensions, as the published weights assume."""
    condition = step.generated.condition
    assert condition is not None and condition.log_variance is not None
    mean = condition.mean.float()
    log_variance = condition.log_variance.float()
    return (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2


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


def perceptual(step: GanStep) -> Tensor:
    """ControlGAN: the backbone's finest map should be that of the real image."""
    return F.mse_loss(step.fake.features.maps[0], step.real.features.maps[0])


def redescription(step: GanStep) -> Tensor:
    """MirrorGAN's STREAM loss: the frozen captioner should find the caption again in the generated image."""
    assert step.networks.redescriber is not None
    return step.networks.redescriber.nll(step.fake.features, step.batch.text).mean()


DISCRIMINATOR_TERMS: dict[str, Term] = {
    "unconditional": adversarial.tell_real_from_fake,
    "conditional": adversarial.tell_pairs_apart,
    "words": adversarial.tell_words_apart,
    "gradient_penalty": adversarial.gradient_penalty,
    "contrastive": lambda step: contrastive.sentence_contrast(step, of_real(step, "contrastive")),
    "word_contrast": lambda step: contrastive.word_contrast(step, of_real(step, "word_contrast")),
    "class": lambda step: contrastive.classification(step, of_real(step, "class")),
    "siamese": lambda step: contrastive.siamese(step, ((head, fake) for head, _, fake in step.codes("siamese"))),
    **given.DISCRIMINATOR_TERMS,
}
GENERATOR_TERMS: dict[str, Term] = {
    "unconditional": adversarial.look_real,
    "conditional": adversarial.look_like_a_pair,
    "words": adversarial.show_the_words,
    "interpolation": adversarial.interpolation,
    "contrastive": lambda step: contrastive.sentence_contrast(step, step.live_codes("contrastive")),
    "word_contrast": lambda step: contrastive.word_contrast(step, step.live_codes("word_contrast")),
    "picture_contrast": contrastive.image_contrast,
    "class": lambda step: contrastive.classification(step, step.live_codes("class")),
    "siamese": lambda step: contrastive.siamese(step, step.live_codes("siamese")),
    "damsm": contrastive.damsm,
    "kl": kl,
    "colour": colour_consistency,
    "perceptual": perceptual,
    "redescription": redescription,
    **given.GENERATOR_TERMS,
}


def phases(settings: GanSettings, generator: str, discriminator: str) -> list[Phase]:
    """The two halves of a step, for the components of these names."""
    judge = settings.discriminator
    painter = settings.generator
    judging = weighted("t2i.discriminator.losses", judge.losses, DISCRIMINATOR_TERMS)
    pleasing = weighted("t2i.generator.losses", painter.losses, GENERATOR_TERMS)
    return [
        Phase("discriminator", [discriminator], judging, judge.optimiser, lazy=judge.lazy),
        Phase("generator", [generator], pleasing, painter.optimiser, painter.every, painter.lazy),
    ]
