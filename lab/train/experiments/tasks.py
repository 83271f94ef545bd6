"""The work of an experiment, cut into tasks. A stage that runs share is trained by one of them, and then copied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.common.files import key_of
from mirrorlab.runs.settings import ADVERSARIAL_STAGES
from mirrorlab.train.experiments.checks import begun
from mirrorlab.train.experiments.plan import Member, Plan
from mirrorlab.train.stages.graph import Stage

SCORING = "scoring"
Name = tuple[Path, str]


@dataclass(frozen=True)
class Task:
    member: Member
    what: str  # a stage, or SCORING
    sources: Mapping[str, Path]  # for each earlier stage, the run that trains it
    after: frozenset[Name]

    @property
    def name(self) -> Name:
        return self.member.path, self.what

    @property
    def label(self) -> str:
        return f"{self.what} of {self.member.label}"


def _work_of(stage: Stage, member: Member) -> str:
    """Data and steps are the same for all variants; helpers have seeds of their own."""
    needs = [_work_of(needed, member) for needed in stage.needs]
    kernels = stage.settings.precision, member.settings.winograd
    return key_of(stage.key(""), kernels, needs, str(member.start_from), str(member.encoders))


def share_a_model(first: Member, second: Member) -> bool:
    """Whether they differ only in how their trained networks are used."""
    ours, theirs = ([_work_of(stage, member) for stage in member.stages] for member in (first, second))
    return ours == theirs


def _progress(member: Member) -> dict[str, int]:
    """For each stage that has begun 1, and 2 if it is finished."""
    run = begun(member)
    if run is None:
        return {}
    makes = {stage.name: stage.makes for stage in member.stages}
    return {record.name: 1 + (record.done and all(map(run.holds, makes[record.name]))) for record in run.index.stages}


def make_tasks(plan: Plan) -> tuple[list[Task], set[Name]]:
    """Every task, each after those that it waits for; and the names of the stages that are finished already."""
    members: Sequence[Member] = (*plan.helpers, *plan.members)
    progress = {member.path: _progress(member) for member in members}
    sharers: dict[str, list[Path]] = {}
    for member in members:
        for stage in member.stages:
            sharers.setdefault(_work_of(stage, member), []).append(member.path)
    ready = {helper.path: (helper.path, helper.stages[-1].name) for helper in plan.helpers}
    tasks = []
    for member in members:
        sources: dict[str, Path] = {}
        earlier = frozenset[Name]()
        source_run = {ready[plan.redescriber]} if member.settings.redescriber and plan.redescriber in ready else set()
        for stage in member.stages:
            trainer = max(sharers[_work_of(stage, member)], key=lambda path: progress[path].get(stage.name, 0))
            if trainer == member.path:
                waits = earlier | source_run if stage.name in ADVERSARIAL_STAGES else earlier
                tasks.append(Task(member, stage.name, dict(sources), waits))
            sources[stage.name] = trainer
            earlier |= {(trainer, stage.name)}
        if member.seed is not None:
            waits = earlier | {ready[plan.judge]} if plan.judge in ready else earlier
            tasks.append(Task(member, SCORING, sources, waits))
    return tasks, {task.name for task in tasks if progress[task.member.path].get(task.what) == 2}
