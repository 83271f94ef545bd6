"""The main job: read the data, train the stages that are wanted and not yet done, and report."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.report.files import PROGRESS
from mirrorlab.report.progress import write_progress
from mirrorlab.report.ratings import refresh_ratings
from mirrorlab.report.write import Reporter
from mirrorlab.runs.components import Components
from mirrorlab.runs.folder import INDEX, Run, StageRecord, remove_new_run, sole_writer, vacant
from mirrorlab.runs.locate import find_run
from mirrorlab.stages.context import StageContext
from mirrorlab.stages.graph import Stage, stage_graph, stages_for
from mirrorlab.train.logger import RunLogger
from mirrorlab.train.preflight import OutOfMemory, announce, check_stages, explaining_memory
from mirrorlab.train.request import Request
from mirrorlab.train.resume import open_run
from mirrorlab.train.trackers import Callback, trackers_of
from mirrorlab.training import distributed
from mirrorlab.training.devices import own_device
from mirrorlab.training.loop import Length, fit
from mirrorlab.training.progress import Clock, clock_time, meter
from mirrorlab.training.trainer import Diverged, Trainer


def run(
    data: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    *,
    recipe: str | PathLike[str] | None = None,
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    stage: str | None = None,
    start_from: str | PathLike[str] | None = None,
    encoders: str | PathLike[str] | None = None,
    device: str | None = None,
    quiet: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
) -> Path:
    """Train a captioner and a generator on `data` (by default the built-in scenes), and return the run's folder.

    Calling it again with the same `out` continues the run. `settings` takes dotted names, as in {"t2i.batch": 16}.
    `stage` trains only that stage and what it needs. `start_from` names a run whose weights are fine-tuned, and
    `encoders` one whose encoders are taken as they are. `overwrite` replaces a report that was edited.
    `callback` gets a `Validation` after each one; in several processes, only in the first.
    """
    started = time.monotonic()
    source = None if data is None else Path(data)
    parent, source_run = (None if place is None else find_run(place) for place in (start_from, encoders))
    name = None if recipe is None else str(recipe)
    request = Request(source, name, preset, minutes, steps, seed, settings or {}, parent, source_run, stage, overwrite)
    path = Path(out) if out else request.default_folder()
    chosen = own_device(device)
    with _writing(path) if distributed.is_main_process() else nullcontext():
        folder, loaded = open_run(path, request, quiet)
        stages = stages_for(folder.settings, None if stage is None else [stage])
        announce(chosen, stages)
        work(StageContext(Components(folder, chosen), loaded, quiet), stages, started, callback=callback)
    return path


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """A new run that is refused before its job begins leaves nothing behind."""
    with sole_writer(path):
        new = vacant(path)
        try:
            yield
        except InputError:
            if new and (path / INDEX).is_file() and not Run.open(path).index.job:
                remove_new_run(path)
            raise


def work(
    context: StageContext,
    stages: Sequence[Stage],
    started: float,
    report: bool = True,
    callback: Callback | None = None,
) -> None:
    """Train those of `stages` that need it. The caller holds the run's lock."""
    folder = context.components.run
    settings = context.settings
    report = report and settings.report.write
    names = [stage.name for stage in stages]
    continued = names == folder.index.job and bool(folder.index.stages)
    if not continued:
        folder.index.job = names
        folder.index.seconds = 0.0
    clock = Clock(started - folder.index.seconds, None if settings.minutes is None else 60 * settings.minutes)
    pending = [stage for stage in stages if _needs_training(folder, stage, last=stage is stages[-1])]
    if not pending and (not report or (folder.index.reported and Reporter.written(folder))):
        log.info("%s is finished. A larger --minutes or --steps trains it longer.", folder.path)
        folder.save()  # such settings as `sampling` may have changed
        if distributed.is_main_process():
            refresh_ratings(folder)
        return
    check_stages(context, pending)
    made = {name for stage in stages for name in stage.makes}
    reporter = Reporter(context, made, clock.budget) if report else None
    if continued and pending and not folder.checkpoints(pending[0].name).paths():
        folder.index.resumed_at.append({"stage": pending[0].name, "step": 0})  # stopped before its first checkpoint
    folder.index.reported = False
    folder.save()
    with _progress_page(folder, announced=bool(pending) and not context.quiet):
        for number, stage in enumerate(pending):
            share = stage.share / sum(later.share for later in pending[number:])
            try:
                with explaining_memory(stage, context.components.device):
                    _train(context, stage, clock, share, reporter.seconds if reporter else 0.0, callback)
            except OutOfMemory:
                if record := folder.stage(stage.name):
                    record.out_of_memory = True
                    folder.save()
                raise
        if reporter:
            reporter.write(clock)
            folder.index.reported = True
        folder.index.seconds = clock.spent
        folder.save()


@contextmanager
def _progress_page(folder: Run, announced: bool) -> Iterator[None]:
    if not distributed.is_main_process():
        yield
        return
    write_progress(folder, training=True)
    if announced:
        log.info("To watch it train, open %s.", folder.path / PROGRESS)
    try:
        yield
    finally:
        with suppress(OSError):  # a full disk has its own message
            write_progress(folder, training=False)


def _budget(folder: Run, stage: Stage) -> list[float | None]:
    steps = stage.settings.steps or folder.settings.steps
    return [steps] if steps else [None, folder.settings.minutes, stage.settings.epochs, stage.settings.share]


def _needs_training(folder: Run, stage: Stage, last: bool) -> bool:
    """A finished stage trains on only if it is the job's last, has a new budget, and nothing was built on it."""
    record = folder.stage(stage.name)
    if record is None or not record.done or not all(map(folder.holds, stage.makes)):
        return True
    if not last or not stage.takes_steps or record.budget == _budget(folder, stage):
        return False
    for later in stage_graph(folder.settings).values():
        if folder.stage(later.name) and stage.name in [needed.name for needed in later.needs]:
            log.warning(
                "The %s stage stays as it is, because %s was trained on it. To train it longer, start a new run "
                "with --start-from.",
                stage.name,
                later.name,
            )
            return False
    return True


def _plan(record: StageRecord, steps: int | None, most: int, seconds: float | None, left: float) -> Length:
    """`seconds` is this stage's share of the job's time that is `left`; a continued stage keeps its first plan."""
    if steps or seconds is None:
        record.steps = steps or most
        return Length(record.steps)
    if record.allowance is None:
        record.allowance = record.seconds + seconds
    return Length(record.steps or most, min(record.allowance - record.seconds, left), exact=record.steps is not None)


def _train(
    context: StageContext, stage: Stage, clock: Clock, share: float, reserve: float, callback: Callback | None
) -> None:
    folder = context.components.run
    settings = context.settings
    trainer = Trainer(
        stage.job(context), stage.settings, context.components.device, (settings.seed_for(stage.name), stage.name)
    )
    record = folder.stage(stage.name)
    if record is None:
        record = StageRecord(name=stage.name, key=stage.key(folder.index.data.fingerprint))
        folder.index.stages.append(record)
    if not trainer.job.phases:
        _keep_as_made(context, stage, record, trainer, clock)
        return
    if record.done and not folder.checkpoints(stage.name).paths():
        raise InputError(
            f"The checkpoints of {folder.path} were removed, so its {stage.name} stage cannot go on. "
            "Start a new run from its weights with --start-from."
        )
    if record.done and not all(map(folder.holds, stage.makes)):
        length = Length(record.step)  # only its weights went missing; the last checkpoint gives them back
    else:
        if record.budget != _budget(folder, stage):
            record.budget = _budget(folder, stage)
            record.steps = None
            record.allowance = None
        record.done = False
        left = math.inf if clock.left is None else max(clock.left - reserve, 0.0)
        if not left and not record.step and not (stage.settings.steps or settings.steps):
            log.warning("Preparing took all the minutes, so %s is not trained. Repeat this with more.", stage.name)
        most = math.ceil(stage.settings.epochs * trainer.steps_per_epoch)
        length = _plan(record, stage.settings.steps or settings.steps, most, clock.budget and share * left, left)
    folder.save()
    with meter(stage.name, context.quiet) as progress, trackers_of(folder, stage.name) as trackers:
        logger = RunLogger(folder, stage, record, clock, progress, trackers, callback)
        try:
            history = fit(trainer, length, folder.checkpoints(stage.name), logger)
        except Diverged as error:
            raise Diverged(
                f"{error} {folder.path} keeps the last good state of its {stage.name} stage (step {record.step}). "
                "Try a lower optimiser rate in a new run; --start-from reuses the weights."
            ) from None
        except KeyboardInterrupt:
            log.info("Stopped %s; step %d is saved. The same command continues it.", stage.name, record.step)
            raise
        record.done = True
        record.out_of_memory = False
        if distributed.is_main_process():
            logger.saved(history)
    _announce(record)


def _keep_as_made(context: StageContext, stage: Stage, record: StageRecord, trainer: Trainer, clock: Clock) -> None:
    """A stage with nothing to learn by descent is validated once, and stored."""
    folder = context.components.run
    with distributed.main_process_first(), meter(stage.name, quiet=True) as progress:
        if distributed.is_main_process():
            weights, figures = trainer.validate_ema()
            row = {"step": 0.0} | {f"validation/{name}": value for name, value in figures.items()}
            RunLogger(folder, stage, record, clock, progress).improved(weights, row)
    record.done = True
    record.budget = _budget(folder, stage)
    folder.save()
    _announce(record)


def _announce(record: StageRecord) -> None:
    figures = ", ".join(f"{name.split('/')[1]} {value:.3f}" for name, value in record.result.items() if "/" in name)
    done = f"{record.step} steps in {clock_time(record.seconds)}" if record.step else "no steps"
    log.info("%s: %s.%s", record.name, done, f" Validation: {figures}." if figures else "")
