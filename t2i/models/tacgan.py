"""TAC-GAN (Dash et al. 2017): a DCGAN whose discriminator also tells the class."""

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.t2i.base.discriminator import Classifying
from mirrorlab.t2i.base.generator import register_generator
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.losses.contrastive import HeadFeatures, real_features
from mirrorlab.t2i.models.gan_int_cls import DCGANGenerator
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep


@register_generator("wide-transposed")
class TACGANGenerator(DCGANGenerator):
    """DCGAN as it was written in TensorFlow: 5x5 kernels with biases, and normalisation without a scale."""

    kernel = 5
    biased = True


def classification(step: GanStep, heads: HeadFeatures) -> Tensor:
    """TAC-GAN's auxiliary classifier."""
    assert step.classes is not None
    return total(F.cross_entropy(head.classify(features).float(), step.classes) for head, features in heads)


def _check_classes(settings: GanSettings, size: int) -> None:
    if not Classifying.of(settings.discriminator).classes:
        raise InputError("The class loss needs t2i.discriminator.classes: at least as many as the data has.")


@d_loss("class", _check_classes)
def d_classification(step: GanStep) -> Tensor:
    return classification(step, real_features(step, "class"))


@g_loss("class", _check_classes, trained_by="class")
def g_classification(step: GanStep) -> Tensor:
    return classification(step, step.g_features("class"))
