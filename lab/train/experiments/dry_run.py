"""An experiment's dry run: how its variants differ, the work that is left, and what that work needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from mirrorlab.common.errors import InputError, log, without_notices
from mirrorlab.corpus.examples import Corpus
from mirrorlab.evaluation.report.sizing import seconds_to_evaluate
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.folder import INDEX
from mirrorlab.train import disk
from mirrorlab.train.dry_run import cache_bytes, peak_memory, store_untrained, trial_context, try_stage
from mirrorlab.train.experiments.plan import Member, Plan
from mirrorlab.train.experiments.summary import changes
from mirrorlab.train.experiments.tasks import SCORING, Task, share_a_model
from mirrorlab.train.preflight import explaining_memory
from mirrorlab.train.stages.graph import Stage
from mirrorlab.training.progress import clock_time


def _variants(plan: Plan) -> Iterator[str]:
    first = {member.name: member for member in reversed(plan.members)}
    baseline = first[plan.definition.baseline_name]
    yield f"Baseline: {baseline.name!r}, {baseline.recipe} at {baseline.preset} size"
    for member in (first[name] for name in plan.definition.variants if name != baseline.name):
        differences = [f"{name} = {value}" for name, value in changes(member, baseline).items()]
        for name in ("recipe", "start_from", "encoders"):
            if getattr(member, name) != getattr(baseline, name):
                differences.insert(0, f"{name} = {getattr(member, name)}")
        shared = "; it shares the baseline's model" if share_a_model(member, baseline) else ""
        yield f"  {member.name!r}: {', '.join(differences) or 'the same settings'}{shared}"


@dataclass
class Costs:
    """Measured on the first seed of each variant and helper. A stage that several share is timed once."""

    plan: Plan
    corpus: Corpus
    device: torch.device
    seconds: dict[tuple[str, bool, str], float] = field(default_factory=dict)  # of a task; see `of`
    run_bytes: dict[tuple[str, bool], int] = field(default_factory=dict)
    cache_bytes: int = 0
    _of_step: dict[str, float] = field(default_factory=dict)

    def of(self, task: Task) -> float:
        member = task.member
        if _kind(member) not in self.run_bytes:
            self.run_bytes[_kind(member)] = 0
            try:
                with without_notices():
                    self._measure(member)
            except InputError as error:  # the experiment itself would go on without that run
                log.warning("The first steps of %s failed, so its needs are not all counted. %s", member.label, error)
        return self.seconds.get((*_kind(member), task.what), 0.0)

    def _measure(self, member: Member) -> None:
        finished = self.plan.redescriber and (self.plan.redescriber / INDEX).is_file()
        redescriber = str(self.plan.redescriber) if member.settings.redescriber and finished else None
        settings = member.settings.model_copy(update={"redescriber": redescriber})
        stages = member.stages
        with trial_context(member.recipe, member.preset, settings, self.corpus, stages, self.device) as context:
            for stage in stages:
                steps = 0 if member.encoders and stage.name == "encoders" else stage.settings.steps or 0
                self.seconds[(*_kind(member), stage.name)] = steps * self._step(context, stage, steps)
            if member.seed is not None:
                made = {name for stage in stages for name in stage.makes}
                samples = min(settings.report.samples, len(self.corpus.splits["test"]))
                each = seconds_to_evaluate(context, made, self.plan.definition.metrics)
                self.seconds[(*_kind(member), SCORING)] = samples * each
            self.run_bytes[_kind(member)] = disk.run_bytes(context.components, stages)
            self.cache_bytes = max(self.cache_bytes, sum(cache_bytes(context, stages, self.corpus)))

    def _step(self, context: StageContext, stage: Stage, steps: int) -> float:
        key = stage.key("")
        if key in self._of_step or not steps:
            store_untrained(context, stage)
            return self._of_step.get(key, 0.0)
        with explaining_memory(stage, self.device):
            trial = try_stage(context, stage)
        return self._of_step.setdefault(key, trial.seconds if trial else 0.0)


def _kind(member: Member) -> tuple[str, bool]:
    return member.name, member.seed is None


def describe_work(plan: Plan, tasks: Sequence[Task], corpus: Corpus, device: torch.device) -> Iterator[str]:
    yield from _variants(plan)
    costs = Costs(plan, corpus, device)
    for task in tasks:
        stages = [stage for stage in task.member.stages if stage.name == task.what and stage.takes_steps]
        facts = [f"{stage.settings.steps:,} steps" for stage in stages if stage.settings.steps]
        if seconds := costs.of(task):
            facts.append(f"about {clock_time(seconds)}")
        yield f"{task.label}: {', '.join(facts)}" if facts else task.label
    if not tasks:
        yield "No work is left."
        return
    uncounted = "decoding, features and the cycle measures" if plan.judge else "decoding and features"
    yield f"Time: about {clock_time(sum(map(costs.of, tasks)))} on one {device} worker, without {uncounted}"
    yield f"Memory: {peak_memory(device)} for each worker"
    runs = sum(costs.run_bytes[_kind(member)] for member in {task.member.path: task.member for task in tasks}.values())
    yield f"Disk: up to {disk.size_in_words(runs)} of runs, and {disk.size_in_words(costs.cache_bytes)} of caches"
