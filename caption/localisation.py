"""DenseCap's localisation layer (Johnson et al. 2016, section 3.1.2): anchors, proposals, and their losses."""

import math
from itertools import product

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

SIDES = (0.15, 0.35, 0.7)
RATIOS = (0.5, 1.0, 2.0)
# A proposal's intersection over union with a true box.
POSITIVE = 0.7
NEGATIVE = 0.3
CELLS = 4  # a region is sampled on a grid of this side


def batched_iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union [P, A, K] of boxes [P, A, 4] and [P, K, 4]."""
    first = first[:, :, None]
    second = second[:, None]
    shared = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).relu().prod(dim=-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(dim=-1) for boxes in (first, second))
    return shared / (areas - shared).clamp(min=1e-9)


def pair_geometry(first: Tensor, second: Tensor) -> Tensor:
    """[..., 6] of two boxes (Peyre et al. 2017): their offset and scale, their aspect ratios, and their overlap."""
    first, second = torch.broadcast_tensors(first, second)
    sides, other_sides = ((boxes[..., 2:] - boxes[..., :2]).clamp(min=0.01) for boxes in (first, second))
    size, other_size = sides.prod(dim=-1, keepdim=True).sqrt(), other_sides.prod(dim=-1, keepdim=True).sqrt()
    offset = (second[..., :2] + second[..., 2:] - first[..., :2] - first[..., 2:]) / (2 * size)
    ratios = torch.cat([other_size / size, *(own[..., :1] / own[..., 1:] for own in (sides, other_sides))], dim=-1)
    shared = batched_iou(first.reshape(-1, 1, 4), second.reshape(-1, 1, 4)).view_as(size)
    return torch.cat([offset.clamp(-4, 4), ratios.log(), shared], dim=-1)


def as_grid(regions: Tensor) -> Tensor:
    """[P, H H, C] to [P, C, H, H]."""
    return rearrange(regions, "p (h w) c -> p c h w", h=math.isqrt(regions.shape[1]))


def sampled_boxes(grid: Tensor, boxes: Tensor) -> Tensor:
    """[P, K, CELLS CELLS C], by bilinear sampling of `grid` [P, C, H, H] within `boxes` [P, K, 4]."""
    line = (torch.arange(CELLS, device=grid.device) + 0.5) / CELLS
    cells = torch.cartesian_prod(line, line).flip(-1)
    points = torch.lerp(boxes[:, :, None, :2], boxes[:, :, None, 2:], cells)
    sampled = F.grid_sample(grid.float(), 2 * points - 1, padding_mode="border", align_corners=False)
    return rearrange(sampled, "p c k n -> p k (n c)")


def moved(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Equations 1 and 2: centres move by shares of the sides, and sides by factors."""
    from torchvision.ops import box_convert

    centres, sides = box_convert(boxes, "xyxy", "cxcywh").chunk(2, dim=-1)
    shifts, growth = offsets.float().chunk(2, dim=-1)
    return box_convert(torch.cat([centres + shifts * sides, sides * growth.clamp(-3, 3).exp()], -1), "cxcywh", "xyxy")


def box_losses(boxes: Tensor, logits: Tensor, offsets: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """Of the confidence [P, A] in `boxes` [P, A, 4], and of the `offsets` that should turn them into `true` [P, K, 4].

    Each true box's best match counts as positive, however poor. Positives and negatives weigh the same.
    """
    from torchvision.ops import box_convert

    iou = batched_iou(boxes, true)
    best, which = iou.max(dim=2)
    positive = (best >= POSITIVE).scatter(1, iou.argmax(dim=1), True)
    negative = (best < NEGATIVE) & ~positive
    logits = logits.float()
    false_negatives = F.softplus(-logits[positive])
    false_positives = F.softplus(logits[negative])
    confidence = false_negatives.mean() + false_positives.sum() / max(len(false_positives), 1)
    own, wanted = (
        box_convert(b[positive], "xyxy", "cxcywh") for b in (boxes, true.take_along_dim(which[..., None], 1))
    )
    targets = torch.cat([(wanted[:, :2] - own[:, :2]) / own[:, 2:], (wanted[:, 2:] / own[:, 2:]).log()], dim=1)
    return confidence, 4 * F.smooth_l1_loss(offsets[positive].float(), targets, beta=0.1)


class Localisation(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.shapes = [(side * ratio**0.5, side / ratio**0.5) for side, ratio in product(SIDES, RATIOS)]
        self.hidden = nn.Conv2d(channels, width, 3, padding=1)
        self.output = nn.Linear(width, 5 * len(self.shapes))
        nn.init.zeros_(self.output.weight)

    def forward(self, grid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From [P, C, H, H]: anchors [P, A, 4], the confidence in each [P, A], and its offsets [P, A, 4]."""
        from torchvision.ops import box_convert

        line = [(cell + 0.5) / grid.shape[-1] for cell in range(grid.shape[-1])]
        anchors = torch.tensor([(x, y, *shape) for y, x, shape in product(line, line, self.shapes)], device=grid.device)
        outputs = self.output(self.hidden(grid).relu().movedim(1, -1)).reshape(len(grid), -1, 5)
        return box_convert(anchors, "cxcywh", "xyxy").expand(len(grid), -1, -1), outputs[..., 0], outputs[..., 1:]
