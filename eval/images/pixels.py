"""The forms in which an image may be handed in, and the one form that networks read."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.io.images import as_seen, open_image
from mirrorlab.corpus.io.sources import ImageSource

ImageInput: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor | ImageSource
ROUNDING = 1e-3
"""How far float pixels may stray outside [0, 1]."""


def each_image(images: Iterable[ImageInput]) -> Iterator[Path | Image.Image]:
    """Files stay unopened; everything else becomes an RGB image. Items may also be whole batches."""
    if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
        raise InputError("Expected several images: a list, an iterable or an array with four axes.")
    for item in images:
        if isinstance(item, str | os.PathLike):
            yield Path(item)
        elif isinstance(item, np.ndarray | torch.Tensor) and item.ndim == 4:
            yield from map(as_rgb, item)
        else:
            yield as_rgb(item).copy()  # the caller may fill the same buffer again before the batch is run


def as_rgb(image: ImageInput) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        return open_image(Path(image))
    if isinstance(image, Image.Image):
        return as_seen(image)
    if isinstance(image, torch.Tensor):
        tensor = image.detach().cpu()
        return _from_array((tensor.float() if tensor.is_floating_point() else tensor).numpy(), channels_first=True)
    if isinstance(image, np.ndarray):
        return _from_array(image, channels_first=False)
    if hasattr(image, "stamp"):
        return image.open()
    raise InputError(f"An image must be a path, a PIL image, an array or a tensor, not {type(image).__name__}.")


def _from_array(array: np.ndarray, channels_first: bool) -> Image.Image:
    """[H, W], [H, W, C] or [C, H, W]; `channels_first` decides only where the shape allows both."""
    if array.ndim == 2:
        array = array[..., None]
        channels_first = False
    first, last = (array.ndim == 3 and array.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if not (first or last) or not array.size:
        raise InputError(f"An image must be [H, W, 3] or [3, H, W], not {list(array.shape)}.")
    if first and (channels_first or not last):
        array = array.transpose(1, 2, 0)
    array = _as_bytes(array)
    return as_seen(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array))


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    low = float(array.min())
    high = float(array.max())
    if array.dtype.kind != "f" or not (low >= -ROUNDING and high <= 1 + ROUNDING):
        raise InputError(
            f"Pixels must be uint8, or floats from 0 to 1; these are {array.dtype} from {low:.3g} to {high:.3g}. "
            "For pixels from -1 to 1 pass (pixels + 1) / 2; for 0 to 255, convert them to uint8."
        )
    return np.rint(array.clip(0, 1).astype(np.float32) * 255).astype(np.uint8)


def content_key(image: Path | Image.Image) -> bytes:
    """A digest of a file's bytes, or of an image's pixels."""
    if isinstance(image, Image.Image):
        return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()[:16]
    try:
        return hashlib.sha256(image.read_bytes()).digest()[:16]
    except OSError as error:
        raise InputError(f"{image} cannot be read: {error.strerror}.") from error


def to_tensor(image: Image.Image) -> torch.Tensor:
    """[3, H, W] floats from 0 to 255."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).float()


def normalised(image: Image.Image, mean: Any, std: Any) -> torch.Tensor:
    """[3, H, W], with a mean and a deviation per channel given on the scale 0 to 1."""
    return (to_tensor(image) / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def centre_square(image: Image.Image, side: int, resample: Image.Resampling) -> Image.Image:
    """Resize the shorter side to `side`, then cut out the middle, as torchvision's Resize and CenterCrop do."""
    width, height = (int(length * side / min(image.size)) for length in image.size)
    left = round((width - side) / 2)
    top = round((height - side) / 2)
    return image.resize((width, height), resample).crop((left, top, left + side, top + side))
