"""PerceptionGAN (Garg et al. 2020): the first stage's image should mean to a captioner what the real one does."""

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.step import GanStep


@g_loss("perception")
def captioner_loss(step: GanStep) -> Tensor:
    """The squared error between the smallest generated and real image, as the captioner's backbone encodes them."""
    fake, real = (step.networks.backbone(images[0].float()) for images in (step.generated.images, step.real_images))
    return F.mse_loss(fake.pooled.float(), real.pooled.float())
