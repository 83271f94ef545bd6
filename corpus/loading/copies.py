"""Finding the images that are copies of one another, also after resizing or compression.

A 4 px thumbnail proposes pairs, and a 32 px one decides. Most crops, and mirror images, count as other images.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from einops import reduce
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mirrorlab.common.files import read_rows
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.loading.cache import Prepared, prepare

COARSE = 4
COARSE_LEVELS = 12  # the most, of 255, by which a value of two copies' coarse thumbnails differs
NEIGHBOURS = 16
FINE = 32
FINE_LEVELS = 40  # the most by which a pixel's brightness differs in their fine thumbnails
FINE_SHARE = 0.2  # the most by which those differ overall, at half their side, as a share of their contrast
BLOCK = 256


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """uint8 [COARSE * COARSE * 3], of a square image."""
    return np.asarray(Image.fromarray(pixels).resize((COARSE, COARSE), Image.Resampling.BOX)).ravel()


def thumbnails(images: np.ndarray) -> Iterable[np.ndarray]:
    for start in range(0, len(images), BLOCK):
        yield from map(thumbnail, read_rows(images, np.arange(start, min(start + BLOCK, len(images)))))


def copies_in(*parts: Prepared) -> list[list[Example]]:
    """The groups of copies among the images of all splits."""
    splits = [(part.corpus.splits[name], images) for part in parts for name, images in part.images.items()]
    coarse = [one for _, images in splits for one in thumbnails(images)]
    return find_copies([example for examples, _ in splits for example in examples], coarse)


def find_copies(examples: Sequence[Example], coarse: Sequence[np.ndarray]) -> list[list[Example]]:
    """Groups of two or more, in the order of the examples. `coarse` holds each image's `thumbnail`."""
    if (count := len(examples)) < 2:
        return []
    _, nearest = KDTree(coarse).query(coarse, NEIGHBOURS, p=np.inf, distance_upper_bound=COARSE_LEVELS + 0.5)
    first, place = np.nonzero((nearest < count) & (nearest != np.arange(count)[:, None]))
    pairs = np.unique(np.sort(np.stack([first, nearest[first, place]], axis=1), axis=1), axis=0)
    pairs = pairs[_confirmed(examples, pairs)]
    _, numbers = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (count, count)), directed=False)
    groups: dict[int, list[Example]] = {}
    for row in np.unique(pairs):
        groups.setdefault(numbers[row], []).append(examples[row])
    return list(groups.values())


def _confirmed(examples: Sequence[Example], pairs: np.ndarray) -> np.ndarray:
    """For each pair of rows, whether the central squares agree, or the whole images do."""
    same = np.zeros(len(pairs), bool)
    if not len(pairs):
        return same
    rows = np.unique(pairs)
    places = np.searchsorted(rows, pairs)
    proposed = Corpus("copies", {"proposed": [Example(str(row), examples[row].image, ()) for row in rows]})
    for framing in ("centre", "whole"):
        fine = prepare(proposed, FINE, framing=framing).images["proposed"]
        for start in range(0, len(pairs), BLOCK):
            one, other = fine[places[start : start + BLOCK].T].astype(np.float32)
            same[start : start + BLOCK] |= _alike(one, other)
    return same


def _alike(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """[B], of images [B, S, S, 3]. JPEG blurs colours, so only the brightness is compared pixel by pixel."""
    difference = one - other
    overall = np.sqrt(np.square(reduce(difference, "b (h 2) (w 2) c -> b h w c", "mean")).mean(axis=(1, 2, 3)))
    contrast = np.sqrt((one.var(axis=(1, 2)) + other.var(axis=(1, 2))).mean(axis=1) / 2)
    brightness = np.abs(difference @ np.array([0.299, 0.587, 0.114], np.float32)).max(axis=(1, 2))
    return (overall <= FINE_SHARE * contrast) & (brightness <= FINE_LEVELS)
