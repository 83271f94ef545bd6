"""Checks and small sums that the metrics share."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mirrorlab.common.errors import InputError

Stated = Mapping[str, Any] | None
"""Protocol entries from the caller; they are merged over the metric's own."""
Interval = tuple[float, float]
Z_95 = 1.959964
BLOCK_VALUES = 2_000_000


def as_rows(values: Any, what: str, metric: str, least: int = 1) -> np.ndarray:
    """A finite float array [N, D] with at least `least` rows."""
    rows = np.asarray(values.detach().cpu().float() if hasattr(values, "detach") else values)
    if rows.ndim != 2 or rows.dtype.kind not in "fiu" or not rows.shape[1]:
        raise InputError(f"{metric} takes {what} as one row of numbers each, not an array of {list(rows.shape)}.")
    if len(rows) < least:
        raise InputError(f"{metric} needs at least {least} {what}, and has {len(rows)}.")
    if not np.isfinite([rows.min(), rows.max()]).all():
        raise InputError(f"The vectors of the {what} hold NaN or infinity.")
    return rows if rows.dtype.kind == "f" else rows.astype(np.float64)


def check_widths(first: int, second: int) -> None:
    if first != second:
        raise InputError(f"Vectors of {first} and of {second} numbers cannot be compared: they are of two networks.")


def both_sets(generated: Any, real: Any, metric: str, least: tuple[int, int] = (2, 2)) -> tuple[np.ndarray, np.ndarray]:
    """The vectors of both, of one width. `least` has the fewest rows of each."""
    ours = as_rows(generated, "generated images", metric, least[0])
    theirs = as_rows(real, "real images", metric, least[1])
    check_widths(ours.shape[1], theirs.shape[1])
    return ours, theirs


def blocks(count: int, width: int) -> Iterator[slice]:
    """Slices over `count` rows, so small that a block of `width` columns takes a few megabytes."""
    step = max(1, BLOCK_VALUES // width)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(np.float64).tiny)


def numbered(labels: Sequence[Hashable] | np.ndarray) -> np.ndarray:
    """[N] whole numbers from 0, equal where the labels are. A label of None is equal to no other."""
    seen: dict[Hashable, int] = {}
    plain = labels.tolist() if hasattr(labels, "tolist") else labels
    return np.array([seen.setdefault(object() if label is None else label, len(seen)) for label in plain], dtype=int)


def mean_interval(
    values: np.ndarray, groups: np.ndarray | None = None, low: float = -np.inf, high: float = np.inf
) -> Interval | None:
    """Student's 95% interval of a mean. Values of one group (numbered from 0) count as one draw."""
    from scipy.special import stdtrit

    deviations = values - values.mean()
    sums = deviations if groups is None else np.bincount(groups, deviations)
    if len(sums) < 2:
        return None
    error = np.sqrt(np.square(sums).sum() * len(sums) / (len(sums) - 1)) / len(values)
    half = stdtrit(len(sums) - 1, 0.975) * error
    return float(max(low, values.mean() - half)), float(min(high, values.mean() + half))


def share_interval(share: float, count: int, scale: float = 1.0) -> Interval:
    """Wilson's 95% interval of a share between 0 and 1, times `scale`."""
    weight = Z_95**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return scale * float(np.clip(centre - half, 0, share)), scale * float(np.clip(centre + half, share, 1))


def paired_units(image_vectors: Any, text_vectors: Any, metric: str) -> tuple[np.ndarray, np.ndarray]:
    images = as_rows(image_vectors, "images", metric)
    texts = as_rows(text_vectors, "captions", metric)
    if len(images) != len(texts):
        raise InputError(f"{metric} needs one caption per image, and has {len(texts)} for {len(images)}.")
    check_widths(images.shape[1], texts.shape[1])
    return unit(images), unit(texts)


def caption_groups(texts: np.ndarray) -> np.ndarray:
    """Images of one caption are not independent, so intervals count them together."""
    return numbered([row.tobytes() for row in texts])
