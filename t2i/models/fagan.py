"""FA-GAN (Jeon et al. 2021): DF-GAN, whose discriminator also learns to redraw real images from its features."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.base.discriminator import Head, register_discriminator
from mirrorlab.t2i.layers import conv3x3, doublings
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.models.dfgan import DFGANDiscriminator, OneWayHead
from mirrorlab.t2i.models.stacked import UpBlock
from mirrorlab.t2i.step import GanStep

DOUBLINGS = 5  # the most that the decoder has, so it draws at up to 128 px


class SelfSupervisedHead(OneWayHead):
    serves = OneWayHead.serves | {"self_supervision", "feature_aware"}

    def __init__(self, size: int, width: int, text: int, residual_gain: float) -> None:
        super().__init__(size, width, text, residual_gain)
        last = width << min(doublings(size), 3)
        widths = [max(last >> n + 1, 4) for n in range(min(doublings(size) - 1, DOUBLINGS))]
        blocks = (UpBlock(*pair) for pair in pairwise([last, *widths]))
        self.decoder = nn.Sequential(*blocks, conv3x3([last, *widths][-1], 3), nn.Tanh())


@register_discriminator("self-supervised")
class SelfSupervisedDiscriminator(DFGANDiscriminator):
    serves = SelfSupervisedHead.serves

    def make_heads(self, sizes: Sequence[int], text: int, probe: ImageFeatures) -> Sequence[Head]:
        return [SelfSupervisedHead(size, self.settings.width, text, self.settings.residual_gain) for size in sizes]


@d_loss("self_supervision")
def reconstruction(step: GanStep) -> Tensor:
    losses = []
    for (head, real, _), images in zip(step.d_features("self_supervision"), step.real.images, strict=True):
        redrawn = cast(SelfSupervisedHead, head).decoder(real.last).float()
        losses.append(F.l1_loss(redrawn, F.avg_pool2d(images, images.shape[-1] // redrawn.shape[-1])))
    return total(losses)


@g_loss("feature_aware")
def feature_aware(step: GanStep) -> Tensor:
    """The L1 distance between the discriminator's features of a generated image and of its caption's real one."""
    pairs = zip(step.g_features("feature_aware"), step.d_features("feature_aware"), strict=True)
    return total(F.l1_loss(fake.last.float(), real.last.detach().float()) for (_, fake), (_, real, _) in pairs)
