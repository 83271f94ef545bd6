"""The losses that draw a generated image toward its real twin, while leaving its details free."""

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.shared_encoders.pooling import adaptive_average
from mirrorlab.t2i.losses.base import g_loss, total
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered

FEATURE_SIDE = 3
THUMBNAIL_SIDE = 8


def feature_error(backbone: Backbone, generated: ImageFeatures, twins: ImageFeatures) -> Tensor:
    """The squared error of the backbone's coarser maps, pooled, as a share of their variance in the batch."""
    losses = []
    for of_fake, of_real in zip(backbone.coarse_maps(generated), backbone.coarse_maps(twins), strict=True):
        fake = adaptive_average(of_fake.float(), FEATURE_SIDE)
        real = adaptive_average(of_real.float(), FEATURE_SIDE)
        losses.append(F.mse_loss(fake, real) / gathered(real).var(dim=0).mean().clamp(min=1e-8))
    return total(losses)


@g_loss("features")
def features(step: GanStep) -> Tensor:
    return feature_error(step.networks.backbone, step.fake.features, step.real.features)


@g_loss("semantic")
def semantic(step: GanStep) -> Tensor:
    """The cosine distance of the two DAMSM embeddings."""
    fake, real = (step.networks.damsm.to_whole(view.features.pooled).float() for view in (step.fake, step.real))
    return (1 - F.cosine_similarity(fake, real)).mean()


@g_loss("thumbnail")
def thumbnail(step: GanStep) -> Tensor:
    fake = adaptive_average(step.generated.images[-1].float(), THUMBNAIL_SIDE)
    return F.l1_loss(fake, adaptive_average(step.batch.images, THUMBNAIL_SIDE))


@g_loss("pixels")
def pixels(step: GanStep) -> Tensor:
    """The L1 distance to the real image, as in sg2im."""
    return F.l1_loss(step.generated.images[-1].float(), step.batch.images)
