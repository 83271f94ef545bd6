"""Whether an image is like those that a captioner trained on, by the Mahalanobis distance (Lee et al. 2018).

The training images' pooled features are taken as one Gaussian, with a few principal axes and the same variance in
all other directions (Tipping and Bishop 1999). Held-out images set the limit.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

AXES = 64
IMAGES_PER_AXIS = 4  # with fewer, an axis would describe single images
FAMILIAR = 0.99  # the share of held-out images that lie within the limit
LEAST_VARIANCE = 1e-6


class Familiar(NamedTuple):
    mean: Tensor  # [C]
    axes: Tensor  # [K, C]; orthonormal
    variances: Tensor  # [K + 1]; along each axis, and then in any other direction
    limit: Tensor  # []; of the squared distance

    @classmethod
    def fit(cls, training: Tensor, held_out: Tensor) -> Self:
        """From pooled features, [N, C] and [M, C]."""
        count, width = training.shape
        mean = training.mean(dim=0)
        _, singular, axes = torch.linalg.svd(training - mean, full_matrices=False)
        kept = min(AXES, count // IMAGES_PER_AXIS, width - 1)
        along = singular.square() / count
        variances = torch.cat([along[:kept], along[kept:].sum()[None] / (width - kept)]).clamp(min=LEAST_VARIANCE)
        gaussian = cls(mean, axes[:kept].clone(), variances, torch.tensor(torch.inf))
        return gaussian._replace(limit=gaussian.distance(held_out).quantile(FAMILIAR, interpolation="higher"))

    def distance(self, pooled: Tensor) -> Tensor:
        """[B, C] to squared distances [B]."""
        centred = pooled - self.mean
        along = centred @ self.axes.T
        beside = (centred - along @ self.axes).square().sum(dim=1, keepdim=True)
        return (torch.cat([along.square(), beside], dim=1) / self.variances).sum(dim=1)

    def excludes(self, pooled: Tensor) -> list[bool]:
        return (self.distance(pooled.float().cpu()) > self.limit).tolist()
