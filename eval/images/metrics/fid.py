"""The Fréchet distance between two sets of vectors (FID, on Inception), and its .npz statistics."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import lapack

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.io.outputs import Named, Outputs
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Z_95, Stated, as_rows, blocks, check_widths
from mirrorlab.eval.score import Score

FORMAT = 1
METRIC = "The Fréchet distance"
_DAMAGED = (OSError, ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)
_HEADER_BYTES = 2**12


@dataclass(frozen=True)
class Statistics:
    """A mean [D] and a covariance [D, D]. Files of other programs state neither `count` nor `protocol`."""

    mean: np.ndarray
    covariance: np.ndarray
    count: int | None = None
    protocol: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, vectors: Any, protocol: Stated = None) -> "Statistics":
        rows = as_rows(vectors, "pictures", METRIC, least=2)
        limits.check_range("The length of the vectors", rows.shape[1], 1, limits.STATISTICS_WIDTH)
        mean = rows.mean(axis=0, dtype=np.float64)
        scatter = np.zeros((len(mean), len(mean)))
        for block in blocks(*rows.shape):
            centred = rows[block] - mean
            scatter += centred.T @ centred
        return cls(mean, scatter / (len(rows) - 1), len(rows), dict(protocol or {}))

    def digest(self) -> str:
        return hashlib.sha256(self.mean.tobytes()).hexdigest()[:16]

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        statistics_output(Path(path), (), overwrite).write(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """`mu` and `sigma`, as pytorch-fid, clean-fid and DM-GAN read them, and a JSON string under `mirrorlab`."""
        notes = json.dumps({"format": FORMAT, "count": self.count, "protocol": dict(self.protocol)})
        archive = io.BytesIO()
        np.savez(archive, mu=self.mean, sigma=self.covariance, mirrorlab=notes)
        return archive.getvalue()

    @classmethod
    def load(cls, path: str | Path) -> "Statistics":
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                for key in ("mu", "sigma"):
                    _check_size(archive, key)
                mean, covariance = (archive[key].astype(np.float64) for key in ("mu", "sigma"))
                notes = dict(json.loads(str(archive["mirrorlab"]))) if "mirrorlab" in archive else {}
                protocol = dict(notes.get("protocol", {}))
        except _DAMAGED as error:
            raise InputError(f"{path} is not an .npz file with the arrays mu and sigma: {error}") from error
        if notes.get("format", FORMAT) != FORMAT:
            raise InputError(f"{path} was written by a newer mirrorlab (format {notes['format']}). Please upgrade.")
        if mean.ndim != 1 or covariance.shape != mean.shape * 2:
            raise InputError(
                f"In {path}, mu is {list(mean.shape)} and sigma {list(covariance.shape)}, not [D], [D, D]."
            )
        if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
            raise InputError(f"The statistics in {path} hold NaN or infinity.")
        return cls(mean, covariance, notes.get("count"), protocol)


def _check_size(archive: Any, key: str) -> None:
    """Before the array is unpacked."""
    most = limits.STATISTICS_WIDTH
    if archive.zip.getinfo(f"{key}.npy").file_size > 8 * most**2 + _HEADER_BYTES:
        raise ValueError(f"{key} is larger than the limit of {most:,} × {most:,} numbers.")


def statistics_output(path: Path, inputs: Iterable[Named], overwrite: bool) -> Outputs:
    """Refuses a place where statistics may not be saved. Our own carry a mark inside, wherever they were moved."""
    try:
        with zipfile.ZipFile(path if path.is_file() else io.BytesIO()) as archive:
            own = sorted(archive.namelist()) == ["mirrorlab.npy", "mu.npy", "sigma.npy"]
    except _DAMAGED:
        own = False
    return Outputs([path], inputs=inputs, overwrite=overwrite or own, option="--save-statistics")


@dataclass(frozen=True)
class _Gaussian:
    """`factor` is [R, D], and its transpose times itself is the covariance. `rows` are the samples, if known."""

    mean: np.ndarray
    factor: np.ndarray
    count: int | None
    rows: np.ndarray | None


def _gaussian(source: Any, what: str) -> _Gaussian:
    if isinstance(source, Statistics):
        return _Gaussian(source.mean, _factor(source.covariance), source.count, None)
    rows = as_rows(source, what, METRIC, least=2)
    mean = rows.mean(axis=0, dtype=np.float64)
    if len(rows) > len(mean):
        return _Gaussian(mean, _factor(Statistics.of(rows).covariance), len(rows), rows)
    factor = rows - mean
    factor /= np.sqrt(len(rows) - 1)
    return _Gaussian(mean, factor, len(rows), rows)


def _factor(covariance: np.ndarray) -> np.ndarray:
    """Cholesky with pivoting, which stops at the rank of a singular covariance."""
    triangle, pivots, rank, _ = lapack.dpstrf(covariance)
    return np.triu(triangle)[:rank, np.argsort(pivots)] if rank else np.zeros((1, len(covariance)))


def frechet_distance(generated: Any, real: Any, *, protocol: Stated = None) -> Score:
    """Each side is vectors [N, D] or Statistics.

    The trace of the matrix square root is taken as a sum of singular values, which is real at any sample count.
    The interval is the spread to expect from other images at these counts. It does not cover the bias, which
    grows as the counts fall.
    """
    ours = _gaussian(generated, "generated images")
    theirs = _gaussian(real, "real images")
    check_widths(len(ours.mean), len(theirs.mean))
    left, singular, right = np.linalg.svd(ours.factor @ theirs.factor.T, full_matrices=False)
    spreads = [np.einsum("ij,ij->", side.factor, side.factor) for side in (ours, theirs)]
    value = float(np.square(ours.mean - theirs.mean).sum() + sum(spreads) - 2 * singular.sum())
    value = 0.0 if value < 1e-11 * sum(spreads) else value
    for side, spread, what in zip((ours, theirs), spreads, ("generated", "real"), strict=True):
        if spread <= 1e-10 * np.square(side.mean).sum():
            log.warning("The %s images are all alike, so the Fréchet distance says little.", what)
    _warn_of_few(ours, theirs)
    interval = None
    if ours.rows is not None:
        half = Z_95 * np.sqrt(_variance(ours, theirs, singular, right) + _variance(theirs, ours, singular, left.T))
        interval = max(0.0, value - float(half)), value + float(half)
    counts = {"generated": ours.count, "real": theirs.count}
    return Score(value, {**counts, **(protocol or {})}, interval)


def _warn_of_few(*sides: _Gaussian) -> None:
    fewest = min((side.count for side in sides if side.count is not None), default=None)
    if fewest is not None and fewest <= len(sides[0].mean):
        log.warning(
            "A Fréchet distance from %d images in %d dimensions is biased upward: compare it only at equal counts.",
            fewest,
            len(sides[0].mean),
        )


def _variance(side: _Gaussian, other: _Gaussian, singular: np.ndarray, other_axes: np.ndarray) -> float:
    """What drawing `side` again adds to the variance, from each sample's influence (the delta method)."""
    if side.rows is None:
        return 0.0
    kept = singular > 1e-9 * singular.max()
    transport = (other_axes[kept] / np.sqrt(singular[kept, None])) @ other.factor  # [R, D]
    influence = np.empty(len(side.rows))
    for block in blocks(len(side.rows), 8 * len(side.mean)):
        centred = side.rows[block] - side.mean
        moved = np.square(centred @ transport.T).sum(axis=1)
        influence[block] = 2 * centred @ (side.mean - other.mean) + np.square(centred).sum(axis=1) - moved
    return float(influence.var(ddof=1) / len(influence))
