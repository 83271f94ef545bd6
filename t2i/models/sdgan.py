"""SD-GAN's siamese loss (Yin et al. 2019). Its word cues are an option of `modulated.py`."""

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.t2i.base.generator import generator_class
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.losses.contrastive import HeadFeatures
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered

# The paper's alpha and margin.
NEAR = 0.1
FAR = 1.0


def siamese(step: GanStep, heads: HeadFeatures) -> Tensor:
    """Equation 2. The two halves of the batch hold the same images under different captions."""
    alike = gathered(step.batch.alike)
    losses = []
    half = len(alike) // 2
    differs = ~alike[:half, half:].roll(-1, 1).diagonal()
    for _, features in heads:
        first, second = gathered(F.normalize(features.last.flatten(1).float(), dim=1)).chunk(2)
        near = F.pairwise_distance(first, second).clamp(min=NEAR).square().mean()
        far = (FAR - F.pairwise_distance(first, second.roll(-1, 0))).relu().square()
        losses.append((near + (far * differs).sum() / differs.sum().clamp(min=1)) / 2)
    return total(losses)


def _check_siamese(settings: GanSettings, size: int) -> None:
    odd_sketches = generator_class(settings.generator).sketch_generator and settings.sketch.batch % 2
    if settings.batch % 2 or settings.batch < 4 or odd_sketches:
        raise InputError("The siamese loss takes each image twice, so the batch must be even, and at least 4.")


@d_loss("siamese", _check_siamese)
def d_siamese(step: GanStep) -> Tensor:
    return siamese(step, ((head, fake) for head, _, fake in step.d_features("siamese")))


@g_loss("siamese", _check_siamese)
def g_siamese(step: GanStep) -> Tensor:
    return siamese(step, step.g_features("siamese"))
