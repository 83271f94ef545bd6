"""The mean and covariance of a set's features, and their .npz file."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.common.outputs import Named, Outputs
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Stated, as_rows, blocks
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.protocols import load_protocol, protocol_names

FORMAT = 1
METRIC = "The Fréchet distance"
_DAMAGED = (OSError, ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)
_HEADER_BYTES = 2**12


@dataclass(frozen=True)
class FidStatistics:
    """A mean [D] and a covariance [D, D]. Files of other programs state neither `count` nor `protocol`."""

    mean: np.ndarray
    covariance: np.ndarray
    count: int | None = None
    protocol: Mapping[str, Any] = field(default_factory=dict)
    file: str = ""  # the name of the one that they were read from

    @classmethod
    def of(cls, vectors: Any, protocol: Stated = None) -> "FidStatistics":
        rows = as_rows(vectors, "images", METRIC, least=2)
        limits.check_range("The length of the vectors", rows.shape[1], 1, limits.STATISTICS_WIDTH)
        mean = rows.mean(axis=0, dtype=np.float64)
        scatter = np.zeros((len(mean), len(mean)))
        for block in blocks(*rows.shape):
            centred = rows[block] - mean
            scatter += centred.T @ centred
        return cls(mean, scatter / (len(rows) - 1), len(rows), dict(protocol or {}))

    def digest(self) -> str:
        return hashlib.sha256(self.mean.tobytes()).hexdigest()[:16]

    def check_origin(self, networks: Sequence[str], named: bool) -> None:
        """Statistics that state no network meet only one: their authors', or else one that the user has `named`."""
        if self.protocol or not networks:
            return
        for protocol in map(load_protocol, protocol_names()):
            own = protocol.networks[0]
            if protocol.statistics and protocol.statistics.lower() == self.file.lower() and set(networks) != {own}:
                raise InputError(
                    f"{self.file} is the reference of the protocol {protocol.name}, and was made with {own}. Add "
                    f"--protocol {protocol.name}. If the file is another one of that name, rename it."
                )
        if not named or len(set(networks)) > 1:
            raise InputError(
                f"{self.file or 'The file of statistics'} does not say which network made it, and fits no other. "
                "Name its --protocol, or its one network: --network inception for the TensorFlow "
                "graph (pytorch-fid, TTUR, ADM), inception-clean for clean-fid, or inception-torchvision."
            )

    def check_made_by(self, network: FeatureExtractor) -> None:
        for key in ("weights", "resize", "size"):
            ours = network.protocol.get(key)
            if (theirs := self.protocol.get(key, ours)) != ours:
                raise InputError(
                    f"The statistics were made with {self.protocol.get('network')} and {key} {theirs}; "
                    f"{network.name} here has {key} {ours}."
                )

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        statistics_output(Path(path), (), overwrite).write(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """`mu` and `sigma`, as pytorch-fid, clean-fid and DM-GAN read them, and a JSON string under `mirrorlab`."""
        notes = json.dumps({"format": FORMAT, "count": self.count, "protocol": dict(self.protocol)})
        archive = io.BytesIO()
        np.savez(archive, mu=self.mean, sigma=self.covariance, mirrorlab=notes)
        return archive.getvalue()

    @classmethod
    def load(cls, path: str | Path) -> "FidStatistics":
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
        return cls(mean, covariance, notes.get("count"), protocol, Path(path).name)


def holds_statistics(path: Path) -> bool:
    """Whether a path is to be read as statistics: any .npz file but a sound one without the array mu."""
    if path.suffix.lower() != ".npz" or path.is_dir():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "mu.npy" in archive.namelist()
    except _DAMAGED:
        return True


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
