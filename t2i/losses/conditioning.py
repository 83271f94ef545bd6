"""The loss of conditioning augmentation."""

from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.t2i.base.generator import Conditioned, cannot_have, generator_class
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep


def _check_kl(settings: GanSettings, size: int) -> None:
    if not (generator_class(settings.generator).conditions and Conditioned.of(settings.generator).augmented):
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
