"""Batch normalisation that stays exact on large maps whose channels lie last."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LARGE = 1 << 18  # numbers in the features; fewer are exact enough


def _statistics(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance [C] of [B, C, H, W], pooled from those of each column."""
    columns = features.movedim(1, -1).flatten(2).flatten(0, 1)  # [B H, W C]
    found = torch.batch_norm_update_stats(columns, None, None, 0.0)
    means, variances = (part.view(-1, features.shape[1]) for part in found)
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)


class _Normalised(torch.autograd.Function):
    """Batch normalisation, given the features' own statistics."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(features, weight, mean, (variance + eps).rsqrt())
        ctx.eps = eps
        return F.batch_norm(features, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, mean, inverse = ctx.saved_tensors
        gradients = torch.ops.aten.native_batch_norm_backward(
            gradient, features, weight, None, None, mean, inverse, True, ctx.eps, ctx.needs_input_grad[:3]
        )
        return *gradients, None, None, None


class BatchNorm(nn.BatchNorm2d):
    """On a CPU, torch adds all of a channel's pixels into one float, which is off by 1e-4 for twenty at 256 px."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def forward(self, features: Tensor) -> Tensor:
        large = features.is_cpu and features.dtype == torch.float32 and features.numel() >= LARGE
        if not (large and self.training and self.momentum is not None):
            return super().forward(features)
        mean, variance = _statistics(features.detach())
        count = features.numel() // len(mean)
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        self.num_batches_tracked += 1
        result: Tensor = _Normalised.apply(features, self.weight, self.bias, mean, variance, self.eps)
        return result
