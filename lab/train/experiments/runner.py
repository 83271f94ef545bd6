"""Doing one task, on one device."""

import time
import traceback
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.runs import redescriber
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data, load_data
from mirrorlab.runs.folder import FAMILIAR, DataRecord, Run, copy_file, sole_writer
from mirrorlab.runs.settings import ADVERSARIAL_STAGES
from mirrorlab.train.create import data_record
from mirrorlab.train.experiments.checks import begun
from mirrorlab.train.experiments.plan import Plan
from mirrorlab.train.experiments.scoring import score_run
from mirrorlab.train.experiments.tasks import SCORING, Task
from mirrorlab.train.run import work
from mirrorlab.train.stages.graph import Stage
from mirrorlab.training.devices import choose_device


def adopt(run: Run, stage: Stage, source: Run) -> None:
    """Take a finished stage as it is. Its record comes last, so an interrupted copy is made again."""
    own = run.stage(stage.name)
    record = source.stage(stage.name)
    if own and own.done and all(map(run.holds, stage.makes)):
        return
    assert record is not None and record.done
    files = *map(source.weights_path, stage.makes), source.log_path(stage.name), *source.checkpoints(stage.name).paths()
    if "captioner" in stage.makes:
        files += (source.path / FAMILIAR,)
    for path in filter(Path.is_file, files):
        copy_file(path, run.path / path.relative_to(source.path))
    if own:
        run.index.stages[run.index.stages.index(own)] = record
    else:
        run.index.stages.append(record)
    run.index.pretrained |= source.index.pretrained
    if stage.name in ADVERSARIAL_STAGES:
        run.index.unpaired = source.index.unpaired
    run.save()


@dataclass
class TaskRunner:
    plan: Plan
    device: str | None
    quiet: bool

    @cached_property
    def _stored_data(self) -> DataRecord | None:
        return next((run.index.data for run in map(begun, (*self.plan.helpers, *self.plan.members)) if run), None)

    @cached_property
    def data(self) -> Data:
        """With the splits of the runs that have begun, if any have."""
        return load_data(self.plan.data, self.plan.members[0].settings, self.quiet, self._stored_data)

    def _open(self, task: Task) -> Run:
        """A new run takes the words of a run whose stages it shares, or else of its variant's other seeds."""
        member = task.member
        if (run := begun(member)) is None:
            sharing = [one for one in self.plan.members if one.path in task.sources.values()]
            seeds = [one for one in self.plan.members if one.name == member.name and member.seed is not None]
            words = next((other.index.vocabulary for other in map(begun, sharing + seeds) if other), None)
            run = member.create(member.path, self.plan.data, self.data, words)
        index = run.index
        index.origin = member.origin
        index.reported = index.reported and index.settings.report == member.settings.report
        index.settings = member.settings
        index.data = data_record(self.plan.data, self.data, self._stored_data)
        run.save()
        return run

    def _perform(self, task: Task) -> None:
        member = task.member
        started = time.monotonic()
        with sole_writer(member.path):
            run = self._open(task)
            stages = member.stages
            for stage in stages[: len(task.sources)]:
                if task.sources[stage.name] != member.path:
                    adopt(run, stage, Run.open(task.sources[stage.name]))
            if member.settings.redescriber and self.plan.redescriber and task.what in (*ADVERSARIAL_STAGES, SCORING):
                redescriber.keep_copy(run, Run.open(self.plan.redescriber))
            data = self.data.framed(member.settings.framing, self.quiet)
            context = StageContext(Components(run, choose_device(self.device)), data, self.quiet)
            if task.what == SCORING:
                score_run(self.plan, member, context)
            elif not (member.encoders and task.what == "encoders"):
                work(context, stages[: len(task.sources) + 1], started, report=False)

    def attempt(self, task: Task) -> str | None:
        """Why the task failed, if it did. An error that is not the user's also prints its traceback."""
        try:
            self._perform(task)
        except (InputError, OSError) as error:
            return str(error)
        except Exception as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"
        return None
