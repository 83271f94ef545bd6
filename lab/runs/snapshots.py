"""The generator's EMA at some of its validations: the one with the lowest Fréchet distance, and the latest."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from mirrorlab.corpus.errors import InputError
from mirrorlab.runs.folder import Run
from mirrorlab.training.checkpoints import load_notes

FOLDER = "snapshots"
FIGURE = "validation/fd_backbone"


@dataclass(frozen=True)
class Snapshot:
    step: int
    is_result: bool  # it is the run's own generator
    chosen: bool  # by `FIGURE`, and not by its number

    def load(self, run: Run) -> dict[str, Tensor]:
        return run.load_weights("generator") if self.is_result else run.load_weights(_name(self.step), FOLDER)

    def stated(self, run: Run) -> dict[str, object]:
        """For the protocol of its scores."""
        how = f"chosen by the Fréchet distance of the backbone {run.settings.trunk.name} on validation data"
        return {"checkpoint": f"step {self.step}" + f", {how}" * self.chosen}


def _name(step: int) -> str:
    return f"step-{step:09d}"


def _stored(run: Run) -> dict[int, Path]:
    return {int(path.stem[5:]): path for path in sorted((run.path / FOLDER).glob(f"step-{'[0-9]' * 9}.safetensors"))}


def _distances(run: Run) -> dict[int, float]:
    """A snapshot's notes hold its figure, since the log may be behind or, after a crash, ahead."""
    return {step: load_notes(path)[FIGURE] for step, path in _stored(run).items()}


def keep(run: Run, row: Mapping[str, float], weights: Mapping[str, Tensor]) -> None:
    if not (most := run.settings.snapshots):
        return
    run.save_weights(_name(int(row["step"])), weights, FOLDER, {FIGURE: row[FIGURE]})
    distances = _distances(run)
    kept = [*dict.fromkeys([min(distances, key=distances.__getitem__), *reversed(distances)])][:most]
    for step, path in _stored(run).items():
        if step not in kept:
            path.unlink()


def choose(run: Run, step: int | str) -> Snapshot:
    distances = _distances(run)
    record = run.stage("t2i")
    result = {int(record.result["step"])} if record and record.result else set()
    if step == "best" and distances:
        return Snapshot(min(distances, key=distances.__getitem__), False, True)
    if str(step).isdecimal() and int(step) in {*distances, *result}:
        return Snapshot(int(step), int(step) in result, False)
    choices = ", ".join([*map(str, sorted({*distances, *result})), *["best"] * bool(distances)])
    held = f"Choose from: {choices}." if choices else "It has no generator that was trained here."
    raise InputError(f"{run.path} keeps no generator of step {step!r}. {held}")
