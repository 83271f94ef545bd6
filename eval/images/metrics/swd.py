"""The sliced Wasserstein distance between patches of Laplacian pyramids: Karras et al. 2018. It needs no weights."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps
from scipy.ndimage import convolve1d

from mirrorlab.common.errors import InputError
from mirrorlab.eval.images.arrays import Stated
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.eval.score import Score, Scores

SMALLEST = 16
LARGEST = 256
PATCH = 7
PATCHES_PER_IMAGE = 128
MOST_PATCHES = 2**17
"""For each level and set, which bounds the memory: beyond 1,024 images each gives fewer patches."""
REPEATS = 4
DIRECTIONS = 128
BLUR = np.array([1, 4, 6, 4, 1], np.float32) / 16


def sliced_wasserstein(
    generated: Sequence[ImageInput], real: Sequence[ImageInput], *, seed: int = 0, protocol: Stated = None
) -> dict[str, Score]:
    """The mean over levels as "swd", and each level, as "swd_64"; times 1,000. The larger set is thinned to match.

    Images are cut to a square whose side is the largest power of two that the generated ones fill, up to 256.
    """
    count = min(len(generated), len(real), MOST_PATCHES)
    if not count:
        raise InputError("SWD needs both generated and real images.")
    side = min(*as_rgb(generated[0]).size, LARGEST)
    if side < SMALLEST:
        raise InputError(f"SWD needs images of at least {SMALLEST} px, not {side}.")
    size = 2 ** (side.bit_length() - 1)
    each = min(PATCHES_PER_IMAGE, MOST_PATCHES // count)
    ours, theirs = (_patches(images, count, size, each, seed) for images in (generated, real))
    random = np.random.default_rng(seed)
    levels = {
        f"swd_{size >> n}": 1000 * _distance(a, b, random) for n, (a, b) in enumerate(zip(ours, theirs, strict=True))
    }
    stated = {"generated": count, "real": count, "size": size, "patches": count * each, **(protocol or {})}
    values = {"swd": float(np.mean(list(levels.values()))), **levels}
    return {name: Score(value, stated) for name, value in values.items()}


def _blur(pixels: np.ndarray) -> np.ndarray:
    return convolve1d(convolve1d(pixels, BLUR, axis=0, mode="mirror"), BLUR, axis=1, mode="mirror")


def laplacian_pyramid(pixels: np.ndarray) -> list[np.ndarray]:
    """[S, S, 3] to the detail at S, S/2, ... and last what remains at 16 px."""
    levels = []
    while len(pixels) > SMALLEST:
        smaller = _blur(pixels)[::2, ::2]
        spread = np.zeros_like(pixels)
        spread[::2, ::2] = smaller
        levels.append(pixels - 4 * _blur(spread))
        pixels = smaller
    return [*levels, pixels]


def _patches(images: Sequence[ImageInput], count: int, size: int, each: int, seed: int) -> list[np.ndarray]:
    """For each level [count × each, 147], with every colour channel standardised."""
    random = np.random.default_rng(seed)
    levels = [np.empty((count, each, 3, PATCH, PATCH), np.float32) for _ in range((size // SMALLEST).bit_length())]
    for row, index in enumerate(np.linspace(0, len(images) - 1, count).round().astype(int)):
        square = ImageOps.fit(as_rgb(images[index]), (size, size), Image.Resampling.LANCZOS)
        for patches, level in zip(levels, laplacian_pyramid(np.asarray(square, np.float32)), strict=True):
            tops, lefts = random.integers(len(level) - PATCH + 1, size=(2, each))
            patches[row] = sliding_window_view(level, (PATCH, PATCH), axis=(0, 1))[tops, lefts]
    for channel in (patches[:, :, colour] for patches in levels for colour in range(3)):
        channel -= channel.mean(dtype=np.float64)
        channel /= max(float(channel.std(dtype=np.float64)), 1e-3)
    return [patches.reshape(count * each, -1) for patches in levels]


def _distance(ours: np.ndarray, theirs: np.ndarray, random: np.random.Generator) -> float:
    total = 0.0
    for _ in range(REPEATS):
        directions = random.standard_normal((DIRECTIONS, ours.shape[1]), np.float32)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        total += float(np.abs(np.sort(directions @ ours.T) - np.sort(directions @ theirs.T)).mean(dtype=np.float64))
    return total / REPEATS


def compute(inputs: ScoringInputs, network: None) -> Scores:
    def measure(images: ImageSet) -> Scores:
        return sliced_wasserstein(images.images, inputs.real.images, protocol=inputs.reference.protocol())

    return inputs.with_baseline(measure)
