"""Images and attention maps, as files or as addresses that hold their own data."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mirrorlab.caption.captioner import Caption
from mirrorlab.runs.conditioning.generator import Pixels

SHADE = 0.15  # brightness where there is no attention
THUMBNAIL = 96
TILE = 128
BOX_GRID = 48


def encoded(image: Image.Image | Pixels, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, file_format, **options)
    return buffer.getvalue()


def png(image: Image.Image | Pixels) -> bytes:
    return encoded(image, "PNG")


def inline(data: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def lit(pixels: Pixels, attention: Tensor) -> Pixels:
    """The image, bright where `attention` [h, w] is highest and dim where it is lowest."""
    light = F.interpolate(attention[None, None].float().cpu(), pixels.shape[:2], mode="bilinear")[0, 0].numpy()
    light = ((light - light.min()) / max(np.ptp(light), 1e-3))[..., None]
    return (pixels * (SHADE + (1 - SHADE) * light) * 0.8 + 50 * light).round().astype(np.uint8)


def thumbnail(pixels: Pixels) -> Pixels:
    side = min(len(pixels), THUMBNAIL)
    return np.asarray(Image.fromarray(np.asarray(pixels)).resize((side, side), Image.Resampling.LANCZOS))


def tile(pixels: Pixels) -> Image.Image:
    """A small image is enlarged by a whole factor, and keeps its pixels."""
    side = len(pixels) * max(TILE // len(pixels), 1)
    return Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST)


def word_maps(caption: Caption) -> Tensor | None:
    """[words, h, w]: where the captioner looked. None if it does not attend, or its regions have no known place."""
    if caption.attention is None or (caption.boxes is not None and not caption.boxes.any()):
        return None
    if caption.boxes is None:
        side = math.isqrt(caption.attention.shape[1])
        return caption.attention.view(-1, side, side)
    centres = (torch.arange(BOX_GRID) + 0.5) / BOX_GRID
    within = (caption.boxes[:, :2, None] <= centres) & (centres <= caption.boxes[:, 2:, None])  # [R, x and y, grid]
    return torch.einsum("wr,ry,rx->wyx", caption.attention, within[:, 1].float(), within[:, 0].float())


def sheet(images: Sequence[Pixels], columns: int = 8) -> Pixels:
    blanks = [np.zeros_like(images[0])] * (-len(images) % columns)
    tiles = [*images, *blanks]
    return np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])


def word_strip(pixels: Pixels, words: Sequence[str], maps: Tensor | None) -> dict[str, Any]:
    pixels = thumbnail(pixels)
    mapped = zip(words, () if maps is None else maps, strict=False)
    lights = [(word, inline(png(lit(pixels, light)))) for word, light in mapped]
    return {"picture": inline(png(pixels)), "words": lights}
