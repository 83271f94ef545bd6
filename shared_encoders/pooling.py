"""Average pooling that is right on every device."""

import torch
import torch.nn.functional as F
from torch import Tensor


def adaptive_average(maps: Tensor, side: int) -> Tensor:
    """[B, C, H, H] to [B, C, side, side]. MPS pools only equal cells, so there unequal ones are two matrix products."""
    height = maps.shape[-1]
    if not maps.is_mps or height % side == 0:
        return F.adaptive_avg_pool2d(maps, side)
    cells = F.adaptive_avg_pool1d(torch.eye(height), side).to(maps)  # [H, side]
    return cells.T @ maps @ cells


def block_means(kernel: Tensor) -> Tensor:
    """[O, I, 3, 3] to [O, I, 4, 4]: the mean of each 2x2 block, with zeros around the kernel.

    Only on a CPU does the pool itself pad, which is far quicker there. Before torch 2.14, CUDA's backward pass forgets
    that padding on channels-last input.
    """
    if kernel.is_cpu:
        return F.avg_pool2d(kernel, 2, stride=1, padding=1)
    return F.avg_pool2d(F.pad(kernel, (1, 1, 1, 1)), 2, stride=1)
