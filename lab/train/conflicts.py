"""Which settings of an existing run may change."""

from mirrorlab.common.errors import InputError, log
from mirrorlab.runs.folder import Run, StageRecord
from mirrorlab.runs.settings import PRE_STAGES, RunSettings
from mirrorlab.train.request import differences
from mirrorlab.train.stages.graph import Stage, stage_graph


def _has_learned(run: Run, record: StageRecord) -> bool:
    return record.done or record.step > 0 or bool(run.checkpoints(record.name).paths())


def _may_change_batch(record: StageRecord | None, before: Stage, after: Stage) -> bool:
    """An unfinished stage may split its steps' images otherwise; one that ran out of memory may also take fewer."""
    if record is None or record.out_of_memory:
        return True
    old = before.settings
    new = after.settings
    return not record.done and old.batch * old.accumulate == new.batch * new.accumulate


def refuse_conflicts(run: Run, settings: RunSettings) -> None:
    """Settings of a stage that has learned cannot change. Those of later stages, budgets and reporting can."""
    before = stage_graph(run.settings)
    after = stage_graph(settings)
    records = {record.name: record for record in run.index.stages if _has_learned(run, record)}
    free = [
        f"{after[name].section}.{key}"
        for name in before.keys() & after.keys()
        if _may_change_batch(records.get(name), before[name], after[name])
        for key in ("batch", "accumulate")
    ]
    for name in records:
        stage = after.get(name) or (after.get("t2i") if name in PRE_STAGES else None)
        if stage is None:
            raise InputError(
                f"{run.path} has begun a {name} stage, and these settings have none. "
                "Leave those options out to continue it, or name a new folder with --out."
            )
        if listing := differences(before[name], run.settings, stage, settings, free):
            raise InputError(
                f"{run.path} has trained its {name} stage with other settings: {listing}. "
                "Leave those options out to continue it, or name a new folder with --out."
            )


def accept_changes(run: Run, settings: RunSettings) -> None:
    """Fit the stages' records to `settings`, which `refuse_conflicts` has let pass."""
    before = stage_graph(run.settings)
    after = stage_graph(settings)
    fingerprint = run.index.data.fingerprint
    for record in list(run.index.stages):
        old = before[record.name]
        new = after.get(record.name)
        if new is not None and new.key(fingerprint) == old.key(fingerprint):
            continue
        if new is None or not _has_learned(run, record):
            run.index.stages.remove(record)
            continue
        record.key = new.key(fingerprint)
        if (old.settings.batch, old.settings.accumulate) != (new.settings.batch, new.settings.accumulate):
            record.steps = None  # a step takes another time now
            log.info(
                "The %s stage goes on from step %d with batch %d and accumulate %d.",
                *(record.name, record.step, new.settings.batch, new.settings.accumulate),
            )
