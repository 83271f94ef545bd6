"""The generator's EMA at some of its validations: the one with the lowest Fréchet distance, and the latest."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from mirrorlab.common.errors import InputError, log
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

    def stated(self, run: Run) -> dict[str, str]:
        """For the protocol of its scores."""
        how = f"chosen by the Fréchet distance of the backbone {run.settings.trunk.name} on validation data"
        return {"checkpoint": f"step {self.step}, {how}" if self.chosen else f"step {self.step}"}


def _name(step: int) -> str:
    return f"step-{step:09d}"


def stored(run: Run) -> dict[int, Path]:
    return {int(path.stem[5:]): path for path in sorted((run.path / FOLDER).glob(f"step-{'[0-9]' * 9}.safetensors"))}


def _distances(run: Run) -> dict[int, float]:
    """A snapshot's notes hold its figure, since the log may be behind or, after a crash, ahead."""
    distances = {}
    for step, path in stored(run).items():
        try:
            distances[step] = load_notes(path)[FIGURE]
        except InputError as error:
            log.warning("%s That snapshot is skipped.", error)
    return distances


def keep(run: Run, row: Mapping[str, float], weights: Mapping[str, Tensor]) -> None:
    if not (most := run.settings.snapshots):
        return
    run.save_weights(_name(int(row["step"])), weights, FOLDER, {FIGURE: row[FIGURE]})
    distances = _distances(run)
    kept = [*dict.fromkeys([min(distances, key=distances.__getitem__), *reversed(distances)])][:most]
    for step, path in stored(run).items():
        if step not in kept:
            path.unlink()


def result_step(run: Run) -> int | None:
    """The step of the run's own generator, if a stage made it."""
    record = run.stage("t2i")
    return int(record.result["step"]) if record and record.result else None


def exported(run: Run) -> Snapshot | None:
    """The snapshot that an export holds as its generator."""
    step = result_step(run)
    if step is None or run.index.snapshot is None:
        return None
    return Snapshot(step, is_result=True, chosen=run.index.snapshot == "best")


def choose(run: Run, step: int | str) -> Snapshot:
    distances = _distances(run)
    choices = {str(number): Snapshot(number, is_result=False, chosen=False) for number in distances}
    if (result := result_step(run)) is not None:
        choices[str(result)] = exported(run) or Snapshot(result, is_result=True, chosen=False)
    choices = dict(sorted(choices.items(), key=lambda choice: choice[1].step))
    if distances:
        choices["best"] = Snapshot(min(distances, key=distances.__getitem__), is_result=False, chosen=True)
    elif (own := exported(run)) and own.chosen:
        choices["best"] = own
    if found := choices.get(str(int(step)) if str(step).isdecimal() else str(step)):
        return found
    held = f"Choose from: {', '.join(choices)}." if choices else "It has no generator of a known step."
    raise InputError(f"{run.name} keeps no generator of step {step!r}. {held}")
