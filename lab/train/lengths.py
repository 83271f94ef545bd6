"""How long a stage trains under its budget, what ended it, and what would train it longer."""

import math
from collections.abc import Sequence

from mirrorlab.runs.folder import Run, StageRecord
from mirrorlab.train.stages.graph import Stage
from mirrorlab.training.loop import Length
from mirrorlab.training.settings import LoopSettings


def budget_of(folder: Run, stage: Stage) -> list[float | None]:
    """As its record keeps it. It begins with the steps, or else with None and the minutes."""
    own = stage.settings
    steps = own.steps or folder.settings.steps
    budget: list[float | None] = [steps] if steps else [None, folder.settings.minutes, own.epochs, own.share]
    return [*budget, own.min_steps] if own.min_steps else budget


def most_steps(settings: LoopSettings, steps_per_epoch: int, floor: int = 0) -> int:
    """Of a stage that is given no steps."""
    return max(math.ceil(settings.epochs * steps_per_epoch), settings.min_steps, floor)


def _growth(old: Sequence[float | None], new: Sequence[float | None]) -> float:
    """How many times as large the new budget is. One in another unit counts as twice as large."""
    if bool(old[0]) != bool(new[0]):
        return 2
    before, after = (budget[0] or budget[1] for budget in (old, new))
    return after / before if before and after else 1


def accept_budget(folder: Run, stage: Stage, record: StageRecord) -> None:
    """A larger budget raises a finished stage's floor in proportion, so that neither epochs nor patience undo it."""
    budget = budget_of(folder, stage)
    if budget == record.budget:
        return
    if not stage.settings.min_steps:
        record.floor = 0
    elif record.done and record.budget and (growth := _growth(record.budget, budget)) > 1:
        record.floor = math.ceil(growth * record.step)
    record.budget = budget
    record.steps = None
    record.allowance = None


def plan(
    folder: Run, stage: Stage, record: StageRecord, steps_per_epoch: int, share: float, left: float | None
) -> Length:
    """It gets that `share` of the job's seconds that are `left`; a continued stage keeps its first plan."""
    steps = stage.settings.steps or folder.settings.steps
    floor = max(stage.settings.min_steps, record.floor)
    most = most_steps(stage.settings, steps_per_epoch, floor)
    if steps or left is None:
        record.steps = steps or most
        return Length(record.steps, floor=floor)
    if record.allowance is None:
        record.allowance = record.seconds + share * left
    seconds = min(record.allowance - record.seconds, left)
    return Length(record.steps or most, seconds, exact=record.steps is not None, floor=floor)


def ended_by(folder: Run, stage: Stage, record: StageRecord, steps_per_epoch: int, stalled: bool) -> str:
    steps = stage.settings.steps or folder.settings.steps
    most = most_steps(stage.settings, steps_per_epoch, record.floor)
    if record.step < (steps or most):
        return "patience" if stalled else "time"
    if steps:
        return "steps"
    return "min_steps" if most > math.ceil(stage.settings.epochs * steps_per_epoch) else "epochs"


def _patience_of(stage: Stage) -> str:
    """The setting's name. The captioner's later stages have none of their own."""
    return f"{stage.section if 'patience' in type(stage.settings).model_fields else 'caption'}.patience"


def ending(stage: Stage, record: StageRecord) -> str:
    """What ended it, as a sentence."""
    own = stage.settings
    causes = {
        "steps": "It took the steps that were asked for.",
        "time": "Its time ran out.",
        "epochs": f"It reached its {own.epochs:g} epochs ({stage.section}.epochs).",
        "min_steps": f"It passed its {own.epochs:g} epochs, and ended at its floor ({stage.section}.min_steps).",
        "patience": f"Its validation stopped improving ({_patience_of(stage)}).",
    }
    return causes.get(record.ended_by or "", "")


def how_to_train_on(stage: Stage, record: StageRecord) -> str:
    """Of the last stage of a finished job."""
    section = stage.section
    if not record.step:
        return f"Its last stage, {stage.name}, takes no steps."
    if stage.settings.steps and record.ended_by != "patience":
        return f"{section}.steps gives its {stage.name} stage {stage.settings.steps:,} steps. More train it longer."
    if stage.settings.min_steps or record.ended_by not in ("epochs", "patience"):
        return f"A larger --minutes or --steps trains its {stage.name} stage longer."
    if record.ended_by == "patience":
        return (
            f"{_patience_of(stage)} ends its {stage.name} stage, whatever the budget. "
            f"--set {section}.min_steps={2 * record.step} trains past that, as far as the budget allows."
        )
    return (
        f"{section}.epochs limits its {stage.name} stage to {stage.settings.epochs:g} epochs, whatever the minutes. "
        f"A larger --steps or --set {section}.epochs trains it longer."
    )


def is_cut_short(folder: Run, stage: Stage, record: StageRecord) -> bool:
    """Whether the clock stopped it below its floor, and it can go on. Another run's encoders have no checkpoints."""
    below = record.step < max(stage.settings.min_steps, 2)
    return record.ended_by == "time" and below and bool(folder.checkpoints(stage.name).paths())


def reopen_untrained(folder: Run, stages: Sequence[Stage]) -> None:
    """If the minutes were gone before a stage began, a new budget trains it, and those that came after it."""
    records = folder.index.stages
    by_name = {stage.name: stage for stage in stages}
    for number, record in enumerate(records):
        stage = by_name.get(record.name)
        if stage is None or record.budget == budget_of(folder, stage):
            continue
        if is_cut_short(folder, stage, record) and all(later.step <= 1 for later in records[number:]):
            for later in records[number:]:
                later.done = False
            return
