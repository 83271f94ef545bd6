"""Keeps a run's folder and the terminal up to date while a stage trains."""

from collections.abc import Mapping

from torch import Tensor

from mirrorlab.corpus.errors import log
from mirrorlab.corpus.io.files import write_json
from mirrorlab.runs.folder import Run, StageRecord
from mirrorlab.stages.graph import Stage
from mirrorlab.training.loop import History
from mirrorlab.training.progress import Clock, Meter, clock_time
from mirrorlab.training.trainer import under


class RunLogger:
    def __init__(self, run: Run, stage: Stage, record: StageRecord, clock: Clock, meter: Meter) -> None:
        self.run = run
        self.stage = stage
        self.record = record
        self.clock = clock
        self.meter = meter
        self.stage_zero = clock.spent - record.seconds
        self.charted = record.step

    def resumed(self, step: int) -> None:
        log.info("Continuing %s from step %d.", self.stage.name, step)
        self.run.index.resumed_at.append({"stage": self.stage.name, "step": step})
        self._save_index()

    def planned(self, steps: int) -> None:
        self.record.steps = steps
        self._save_index()

    def stepped(self, step: int, steps: int | None, losses: Mapping[str, float]) -> None:
        left = None if self.stage.settings.steps else self.clock.left  # fixed steps outrank the clock
        self.meter.show(step, steps, "" if left is None else f"(whole job: {clock_time(left)} left)")

    def improved(self, weights: Mapping[str, Tensor], row: Mapping[str, float]) -> None:
        for name in self.stage.makes:
            self.run.save_weights(name, under(f"{name}.", weights))
        self.record.result = {name: value for name, value in row.items() if name.startswith(("step", "validation/"))}

    def saved(self, history: History) -> None:
        self.record.step = history.step
        write_json(self.run.log_path(self.stage.name), history.rows)
        if self.run.settings.tensorboard:
            self._chart(history)
        self._save_index()

    def _save_index(self) -> None:
        self.run.index.seconds = self.clock.spent
        self.record.seconds = self.run.index.seconds - self.stage_zero
        self.run.save()

    def _chart(self, history: History) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(self.run.path / "tensorboard" / self.stage.name)) as writer:
            for row in history.rows:
                if row["step"] > self.charted:
                    self.charted = int(row["step"])
                    for name in row.keys() - {"step"}:
                        writer.add_scalar(name, row[name], self.charted)
