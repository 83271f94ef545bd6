"""Keeps a run's folder, its trackers and the terminal up to date while a stage trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mirrorlab.common.errors import log
from mirrorlab.common.files import write_bytes, write_json
from mirrorlab.evaluation.report.grids import sample_sheet
from mirrorlab.evaluation.report.progress import sheet_path, sheets, write_progress
from mirrorlab.runs import snapshots
from mirrorlab.runs.folder import Run, StageRecord
from mirrorlab.train.stages.graph import Stage
from mirrorlab.train.trackers import Callback, Tracker, Validation
from mirrorlab.training.kernels.winograd import Switch
from mirrorlab.training.loop import History
from mirrorlab.training.progress import Clock, Meter, clock_time
from mirrorlab.training.trainer import under


@dataclass
class RunLogger:
    run: Run
    stage: Stage
    record: StageRecord
    clock: Clock
    meter: Meter
    trackers: Sequence[Tracker] = ()
    callback: Callback | None = None
    kernels: Switch | None = None

    def __post_init__(self) -> None:
        self.stage_zero = self.clock.spent - self.record.seconds
        self.tracked = set[tuple[float, str]]()  # steps and names; a row may gain its validation figures late

    def resumed(self, history: History) -> None:
        log.info("Continuing %s from step %d.", self.stage.name, history.step)
        self.run.index.resumed_at.append({"stage": self.stage.name, "step": history.step})
        self._save_index()
        replaying = [tracker for tracker in self.trackers if tracker.replays]
        self._track(history, replaying)
        for step, path in sheets(self.run, self.stage.name).items():
            if step <= history.step:
                for tracker in replaying:
                    tracker.sheet(step, path)

    def planned(self, steps: int) -> None:
        self.record.steps = steps
        self._save_index()

    def stepped(self, step: int, steps: int | None) -> None:
        left = None if self.stage.settings.steps else self.clock.left  # fixed steps outrank the clock
        self.meter.show(step, steps, "" if left is None else f"(whole job: {clock_time(left)} left)")

    def validated(self, history: History, weights: Mapping[str, Tensor], preview: Any) -> None:
        """A GAN's `preview` is captions and their images."""
        row = history.rows[-1]
        sheet = sheet_path(self.run, self.stage.name, history.step) if preview else None
        if sheet:
            write_bytes(sheet, sample_sheet(*preview))
            for tracker in self.trackers:
                tracker.sheet(history.step, sheet)
        if "generator" in self.stage.makes and snapshots.FIGURE in row:
            snapshots.keep(self.run, row, under("generator.", weights))
        self._track(history, self.trackers)
        if self.callback:
            self.callback(Validation(self.stage.name, history.step, _figures(row), sheet))

    def improved(self, weights: Mapping[str, Tensor], row: Mapping[str, float]) -> None:
        for name in self.stage.makes:
            self.run.save_weights(name, under(f"{name}.", weights))
        self.record.result = {name: value for name, value in row.items() if name.startswith(("step", "validation/"))}

    def saved(self, history: History) -> None:
        self.record.step = history.step
        if self.kernels and self.kernels.served is not None:
            self.record.winograd = self.kernels.served
        write_json(self.run.log_path(self.stage.name), history.rows)
        self._track(history, self.trackers)
        self._save_index()
        write_progress(self.run, training=True)

    def _save_index(self) -> None:
        self.run.index.seconds = self.clock.spent
        self.record.seconds = self.run.index.seconds - self.stage_zero
        self.run.save()

    def _track(self, history: History, trackers: Sequence[Tracker]) -> None:
        if not self.trackers:
            return
        for row in history.rows:
            if new := {name: value for name, value in _figures(row).items() if (row["step"], name) not in self.tracked}:
                self.tracked |= {(row["step"], name) for name in new}
                for tracker in trackers:
                    tracker.figures(int(row["step"]), new)


def _figures(row: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in row.items() if name != "step"}
