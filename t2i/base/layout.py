"""Objects as tensors, and moving features into and out of their boxes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.extras.types import Region
from mirrorlab.t2i.base.extra_input import PromptInputs
from mirrorlab.t2i.layers import rectified, seed_map
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.settings import GeneratorOptions
from mirrorlab.training import distributed
from mirrorlab.training.devices import laid_out
from mirrorlab.training.settings import Few

# A mask's side within its box, and how much finer it is drawn first.
MASK = 16
FINER = 4
WHOLE = (0.0, 0.0, 1.0, 1.0)
LAYOUT_SIDE = 16  # of the map that a `LayoutEncoder` reads


@dataclass(frozen=True)
class Layout:
    """K places for the objects of each of B images."""

    labels: Tensor  # [B, K, D]
    boxes: Tensor  # [B, K, 4]; left, top, right and bottom
    present: Tensor  # [B, K]; False at padding
    masks: Tensor  # [B, K, MASK, MASK], within the boxes
    boxed: Tensor  # [B, K]; whether the box was given ...
    masked: Tensor  # [B, K]; ... and the mask

    def spread(self, rows: Tensor) -> Tensor:
        """[n, ...] of the present objects to [B, K, ...], with zeros at padding."""
        return rows.new_zeros(*self.present.shape, *rows.shape[1:]).index_put((self.present,), rows)

    def rolled(self) -> "Layout":
        """Each image gets its neighbour's."""
        return Layout(*(tensor.roll(1, 0) for tensor in vars(self).values()))

    def without_masks(self) -> "Layout":
        return replace(self, masks=torch.ones_like(self.masks), masked=torch.zeros_like(self.masked))

    def with_masks(self, guessed: Tensor) -> "Layout":
        """These [B, K, MASK, MASK] wherever none was given."""
        return replace(self, masks=torch.where(self.masked[..., None, None], self.masks, guessed.float()))


def _mask_of(region: Region) -> np.ndarray:
    canvas = Image.new("L", (MASK * FINER,) * 2, 0 if region.outline else 255)
    left, top, right, bottom = region.box or WHOLE
    across = canvas.width / (right - left)
    down = canvas.height / (bottom - top)
    for polygon in region.outline:
        ImageDraw.Draw(canvas).polygon([((x - left) * across - 0.5, (y - top) * down - 0.5) for x, y in polygon], 255)
    return np.asarray(canvas.reduce(FINER), np.float32) / 255


def layout_of(inputs: PromptInputs, most: int, needs_boxes: bool = True, with_masks: bool = False) -> Layout:
    """Of each image's `most` largest objects."""
    listed = [extras.largest(most).objects for extras in inputs.extras]
    if not all(listed) or (needs_boxes and not all(region.box for objects in listed for region in objects)):
        box = ', "box": [0.1, 0.1, 0.5, 0.5]' if needs_boxes else ""
        raise InputError(f'This generator needs "objects", each such as {{"label": "red circle"{box}}}.')
    labels = inputs.vectors([[region.label for region in objects] for objects in listed])
    rows = [[*objects, *[Region("")] * (labels.shape[1] - len(objects))] for objects in listed]
    flags = [[(bool(one.label), bool(one.box), bool(one.outline) and with_masks) for one in row] for row in rows]
    present, boxed, masked = torch.tensor(flags, device=labels.device).unbind(dim=-1)
    masks = labels.new_ones(*present.shape, MASK, MASK)
    if with_masks:
        masks = labels.new_tensor(np.array([[_mask_of(region) for region in row] for row in rows]))
    boxes = labels.new_tensor([[region.box or WHOLE for region in row] for row in rows])
    return Layout(labels, boxes, present, masks, boxed, masked)


def _edges(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Starts and lengths, both [B, K, x and y, 1, 1]."""
    return boxes[..., :2, None, None], (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)[..., None, None]


def _tents(at: Tensor, count: int, width: Tensor) -> Tensor:
    """Weights [..., n, count] that interpolate at the positions `at` [..., n, 1], given in cells."""
    centres = torch.arange(count, device=at.device) + 0.5
    weights = (1 - (at.clamp(0.5, count - 0.5) - centres).abs() / width.clamp(min=1)).relu()
    return weights / weights.sum(dim=-1, keepdim=True)


def _pasting(layout: Layout, side: int, size: int) -> tuple[Tensor, ...]:
    """For x and for y, [B, K, size, side]: how much of each cell of a patch falls on each pixel."""
    start, length = _edges(layout.boxes)
    pixels = torch.arange(size, device=start.device)[:, None]
    covered = ((pixels + 1).minimum((start + length) * size) - pixels.maximum(start * size)).relu()
    weights = _tents(((pixels + 0.5) / size - start) / length * side, side, side / (length * size)) * covered
    return (weights * layout.present[..., None, None, None]).unbind(dim=2)


def paste(patches: Tensor, layout: Layout, size: int) -> Tensor:
    """Patches [B, K, C, side, side], each stretched over its box, and summed: [B, C, size, size]."""
    across, down = _pasting(layout, patches.shape[-1], size)
    return laid_out(
        torch.einsum("bkyi,bkixc->byxc", down, torch.einsum("bkxj,bkcij->bkixc", across, patches)).movedim(-1, 1)
    )


def fill(vectors: Tensor, layout: Layout, size: int) -> Tensor:
    """Vectors [B, K, C], each spread over its object's mask, and summed: [B, C, size, size]."""
    return laid_out(torch.einsum("bkyx,bkc->byxc", coverage(layout, size), vectors).movedim(-1, 1))


def coverage(layout: Layout, size: int) -> Tensor:
    """[B, K, size, size]: how much of each pixel lies under each object's mask."""
    across, down = _pasting(layout, MASK, size)
    return down @ layout.masks @ across.mT


def wireframes(boxes: Tensor, size: int) -> Tensor:
    """[B, K, size, size]: each box's outline, drawn with a gradient for its corners (Li et al. 2019)."""
    pixels = torch.arange(size, device=boxes.device) + 0.5
    after, before = pixels - size * boxes[..., :2, None], size * boxes[..., 2:, None] - pixels  # [B, K, x and y, size]
    on_x, on_y = (1 - after.abs().minimum(before.abs())).relu().unbind(dim=2)
    in_x, in_y = (after.minimum(before) + 1).clamp(0, 1).unbind(dim=2)
    return (on_y[..., None] * in_x[..., None, :]).maximum(in_y[..., None] * on_x[..., None, :])


def crop(features: Tensor, layout: Layout, side: int, margin: float = 0.0) -> Tensor:
    """[B, C, H, H] to [n, C, side, side]: the box of each present object, widened by a share of its sides."""
    start, length = _edges(layout.boxes)
    size = features.shape[-1]
    start = start - margin * length
    length = (1 + 2 * margin) * length
    cells = (torch.arange(side, device=start.device)[:, None] + 0.5) / side
    across, down = _tents((start + cells * length) * size, size, length * size / side).unbind(dim=2)
    crops = torch.einsum("bkjx,bkixc->bkijc", across, torch.einsum("bkiy,bcyx->bkixc", down, features))
    return laid_out(crops[layout.present].movedim(-1, 1))


def mean_over(losses: Tensor, chosen: Tensor) -> Tensor:
    """Of losses [B, K], over the `chosen` objects of all processes."""
    return (losses * chosen).sum() / distributed.mean(chosen.sum()).clamp(min=1e-6)


class LayoutEncoder(nn.Sequential):
    """A map [B, C, LAYOUT_SIDE, LAYOUT_SIDE] of what is where, as one vector."""

    def __init__(self, channels: int, width: int) -> None:
        halvings = [nn.Conv2d(channels, 16, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(16, 16, 4, 2, 1), nn.LeakyReLU(0.2)]
        super().__init__(*halvings, nn.Flatten(), nn.Linear(LAYOUT_SIDE**2, width))


class MaskNetwork(nn.Module):
    """Guesses each object's mask from a vector."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, 16 * width)
        self.up = nn.Sequential(
            rectified(UpConvolution(width, width // 2), width // 2), UpConvolution(width // 2, 1, bias=True)
        )

    def forward(self, vectors: Tensor, layout: Layout) -> tuple[Layout, Tensor]:
        """The layout with the guesses where it had no masks, and their loss where it had."""
        logits = layout.spread(self.up(seed_map(self.linear(vectors[layout.present]).relu()))[:, 0]).float()
        losses = F.binary_cross_entropy_with_logits(logits, layout.masks, reduction="none").mean(dim=(2, 3))
        return layout.with_masks(logits.sigmoid()), mean_over(losses, layout.masked)


class WithObjects(GeneratorOptions):
    objects: Few = 8
    """The most objects of a layout or a graph; the largest ones are kept."""
