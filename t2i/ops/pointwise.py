"""Pointwise layers that equal torch's, and cost less on a CPU in bf16."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE = 0.2
LANES = 128  # a CPU kernel is vectorised only along a run of about so many numbers, and channels-last gives it C


def _trains_in_bf16_on_cpu(features: Tensor) -> bool:
    return features.is_cpu and features.dtype == torch.bfloat16 and features.requires_grad


def _in_runs(maps: Tensor, pixels: int) -> Tensor:
    """[B, C, H, W], channels-last, as a view [B, H W / pixels, pixels C]."""
    return maps.movedim(1, -1).reshape(len(maps), -1, pixels * maps.shape[1])


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, scale: Tensor, shift: Tensor, pixels: int) -> Tensor:
        scale, shift = (part.flatten(1).repeat(1, pixels)[:, None].to(features.dtype) for part in (scale, shift))
        ctx.save_for_backward(features, scale)
        ctx.pixels = pixels
        result = torch.empty_like(features)
        torch.addcmul(shift, _in_runs(features, pixels), scale, out=_in_runs(result, pixels))
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, scale = ctx.saved_tensors
        runs = _in_runs(gradient, ctx.pixels)
        to_features = torch.empty_like(features)
        scratch = _in_runs(to_features, ctx.pixels)
        sums = torch.mul(runs, _in_runs(features, ctx.pixels), out=scratch).sum(dim=1), runs.sum(dim=1)
        to_scale, to_shift = (part.float().unflatten(1, (ctx.pixels, -1, 1, 1)).sum(dim=1) for part in sums)
        torch.mul(runs, scale, out=scratch)
        return to_features, to_scale, to_shift, None


def affine(features: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`features` [B, C, H, W] times `scale` plus `shift`, both [B, C, 1, 1]."""
    pixels = max(LANES // features.shape[1], 1)
    fits = features.is_contiguous(memory_format=torch.channels_last) and not features.shape[3] % pixels
    if fits and _trains_in_bf16_on_cpu(features):
        return _Affine.apply(features, scale, shift, pixels)
    return torch.addcmul(shift.to(features.dtype), features, scale.to(features.dtype))


class _LeakyReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        ctx.mark_dirty(features)
        ctx.save_for_backward(F.leaky_relu_(features, SLOPE))
        return features

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        where_positive = torch.ops.aten.threshold_backward(gradient, ctx.saved_tensors[0], 0)
        return torch.lerp(where_positive, gradient, SLOPE)


class LeakyReLU(nn.Module):
    """In place. On a CPU in bf16, torch's own backward pass takes several times as long."""

    def forward(self, features: Tensor) -> Tensor:
        return _LeakyReLU.apply(features) if _trains_in_bf16_on_cpu(features) else F.leaky_relu_(features, SLOPE)
