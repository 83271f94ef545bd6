"""The main job: read the data, train the stages that are wanted and not yet done, and report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError, log
from mirrorlab.eval.score import Scores
from mirrorlab.evaluation.report.files import PROGRESS
from mirrorlab.evaluation.report.notices import recorded_warnings
from mirrorlab.evaluation.report.progress import shown_as_training
from mirrorlab.evaluation.report.ratings import refresh_ratings
from mirrorlab.evaluation.report.write import Reporter
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.folder import INDEX, Run, StageRecord, remove_new_run, sole_writer, vacant
from mirrorlab.runs.locate import find_run
from mirrorlab.runs.recipes import merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.train import lengths
from mirrorlab.train.logger import RunLogger
from mirrorlab.train.preflight import OutOfMemory, announce, check_stages, explaining_memory, with_its_kernels
from mirrorlab.train.request import Request
from mirrorlab.train.resume import open_run
from mirrorlab.train.stages.graph import Stage, stage_graph, stages_for
from mirrorlab.train.trackers import Callback, trackers_of
from mirrorlab.training import distributed
from mirrorlab.training.devices import own_device, precision_on
from mirrorlab.training.kernels import winograd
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
    """Train a captioner and a generator, and return the run's folder. A second call continues the run.

    Args:
        data: A folder or an annotation file. By default it is the built-in scenes.
        out: The run's folder. By default it is named for the data, under `runs`.
        recipe: A name from `mirrorlab recipes`, or a TOML file.
        preset: The size: "tiny", "laptop", "studio", "paper" or "paper-coco".
        minutes: The wall time of the whole job, over all restarts.
        steps: The steps of each stage, in place of `minutes`.
        seed: The seed of the weights, batches and noise.
        settings: Settings by their dotted names, as in {"t2i.batch": 16}.
        stage: Train only this stage, and the stages that it needs.
        start_from: A model whose weights are fine-tuned.
        encoders: A run whose trained encoders and vocabulary are taken as they are.
        device: Such as "cpu", "cuda" or "cuda:1". By default it is the best one present.
        quiet: Show no progress.
        overwrite: Replace a report that was edited.
        callback: A function that gets each `Validation`. With several processes, only the first calls it.
    """
    started = time.monotonic()
    source = None if data is None else Path(data)
    parent, source_run = (None if place is None else find_run(place) for place in (start_from, encoders))
    name = None if recipe is None else str(recipe)
    chosen = own_device(device)
    request = Request(
        source, name, preset, minutes, steps, seed, settings or {}, parent, source_run, stage, overwrite, chosen
    )
    path = Path(out) if out else request.default_folder()
    with _writing(path) if distributed.is_main_process() else nullcontext(), recorded_warnings():
        folder, loaded = open_run(path, request, quiet)
        while True:
            stages = stages_for(folder.settings, None if stage is None else [stage])
            announce(chosen, stages)
            try:
                work(StageContext(Components(folder, chosen), loaded, quiet), stages, started, callback=callback)
                return path
            except Overflowed as error:
                log.warning("fp16 overflowed, so the run sets %s to fp32 and goes on.", error.setting)
                values = merged(folder.settings.model_dump(), nested({error.setting: "fp32"}))
                folder.index.settings = parse_settings(values)
                started = time.monotonic()


class Overflowed(Diverged):
    """In the fp16 that `auto` chose by that `setting`."""

    def __init__(self, message: str, setting: str) -> None:
        super().__init__(message)
        self.setting = setting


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
) -> Scores:
    """Train those of `stages` that need it, and return the scores of any new report. The caller holds the lock."""
    folder = context.components.run
    settings = context.settings
    report = report and settings.report.write
    names = [stage.name for stage in stages]
    continued = names == folder.index.job and bool(folder.index.stages)
    if not continued:
        folder.index.job = names
        folder.index.seconds = 0.0
    clock = Clock(started - folder.index.seconds, None if settings.minutes is None else 60 * settings.minutes)
    lengths.reopen_untrained(folder, stages)
    pending = [stage for stage in stages if _needs_training(folder, stage, last=stage is stages[-1])]
    if not pending and (not report or (folder.index.reported and Reporter.written(folder))):
        _say_finished(folder, stages[-1])
        folder.save()  # such settings as `sampling` may have changed
        if distributed.is_main_process():
            refresh_ratings(folder)
        return {}
    check_stages(context, pending)
    made = {name for stage in stages for name in stage.makes}
    reporter = Reporter(context, made, clock.budget) if report else None
    if continued and pending and not folder.checkpoints(pending[0].name).paths():
        folder.index.resumed_at.append({"stage": pending[0].name, "step": 0})  # stopped before its first checkpoint
    folder.index.reported = False
    folder.save()
    with _progress_page(folder, announced=bool(pending) and not context.quiet), winograd.switched(settings.winograd):
        for number, stage in enumerate(pending):
            share = stage.share / sum(later.share for later in pending[number:])
            try:
                with explaining_memory(stage, context.components.device):
                    _train(context, stage, clock, share, reporter.seconds if reporter else 0.0, callback)
                    if stage.finish:
                        stage.finish(context)
            except OutOfMemory:
                if record := folder.stage(stage.name):
                    record.out_of_memory = True
                    folder.save()
                raise
        scores = reporter.write(clock) if reporter else {}
        folder.index.reported = reporter is not None
        folder.index.seconds = clock.spent
        folder.save()
    return scores


def _say_finished(folder: Run, last: Stage) -> None:
    if later := _built_on(folder, last):
        advice = f"Its {last.name} stage stays as it is, because {later} was trained on it."
    else:
        advice = lengths.how_to_train_on(last, folder.stage(last.name) or StageRecord(name=last.name, key=""))
    log.info("%s is finished. %s", folder.path, advice)


@contextmanager
def _progress_page(folder: Run, announced: bool) -> Iterator[None]:
    if not distributed.is_main_process():
        yield
        return
    with shown_as_training(folder):
        if announced:
            log.info("To watch it train, open %s.", folder.path / PROGRESS)
        yield


def _built_on(folder: Run, stage: Stage) -> str | None:
    """The first stage that has learned from this one's result."""
    for later in stage_graph(folder.settings).values():
        if folder.stage(later.name) and stage.name in [needed.name for needed in later.needs]:
            return later.name
    return None


def _needs_training(folder: Run, stage: Stage, last: bool) -> bool:
    """With a new budget, the job's last stage trains on, as does one that the clock stopped below its floor.

    Neither does once another stage was built on it.
    """
    record = folder.stage(stage.name)
    if record is None or not record.done or not all(map(folder.holds, stage.makes)):
        return True
    may_go_on = stage.takes_steps and (last or lengths.is_cut_short(folder, stage, record))
    if not may_go_on or record.budget == lengths.budget_of(folder, stage):
        return False
    if later := _built_on(folder, stage):
        log.warning(
            "The %s stage stays as it is, because %s was trained on it. To train it longer, start a new run "
            "with --start-from.",
            *(stage.name, later),
        )
    return later is None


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
    restores = record.done and not all(map(folder.holds, stage.makes))
    finished_at = record.step if record.done and not restores else None
    with with_its_kernels(folder, record, trainer.device) as kernels:
        if restores:
            length = Length(record.step)  # only its weights went missing; the last checkpoint gives them back
        else:
            lengths.accept_budget(folder, stage, record)
            record.done = False
            left = None if clock.left is None else max(clock.left - reserve, 0.0)
            if left == 0 and not record.step and not (stage.settings.steps or settings.steps):
                log.warning("No minutes are left, so %s is not trained. Repeat this with more.", stage.name)
            length = lengths.plan(folder, stage, record, trainer.steps_per_epoch, share, left)
        folder.save()
        with meter(stage.name, context.quiet) as progress, trackers_of(folder, stage.name) as trackers:
            logger = RunLogger(folder, stage, record, clock, progress, trackers, callback, kernels)
            try:
                history, stalled = fit(trainer, length, folder.checkpoints(stage.name), logger)
            except Diverged as error:
                raise _explained(error, folder, stage, record, trainer) from None
            except KeyboardInterrupt:
                log.info("Stopped %s; step %d is saved. The same command continues it.", stage.name, record.step)
                raise
            record.done = True
            record.out_of_memory = False
            record.step = history.step
            if not restores:
                record.ended_by = lengths.ended_by(folder, stage, record, trainer.steps_per_epoch, stalled)
            if distributed.is_main_process():
                logger.saved(history)
    _announce(stage, record)
    if record.step == finished_at:
        log.warning("The new budget adds no step to %s. %s", folder.path, lengths.how_to_train_on(stage, record))


def _explained(error: Diverged, folder: Run, stage: Stage, record: StageRecord, trainer: Trainer) -> Diverged:
    said = f"{error} {folder.path} keeps the last good state of its {stage.name} stage (step {record.step})."
    if precision_on(trainer.device, stage.settings.precision) != "fp16":
        return Diverged(f"{said} Try a lower optimiser rate in a new run; --start-from reuses the weights.")
    setting = f"{stage.section}.precision"
    said = f"{said} fp16 may have overflowed: go on with --set {setting}=fp32."
    alone = distributed.world_size() == 1  # of several processes, only some may have met the error
    return Overflowed(said, setting) if stage.settings.precision == "auto" and alone else Diverged(said)


def _keep_as_made(context: StageContext, stage: Stage, record: StageRecord, trainer: Trainer, clock: Clock) -> None:
    """A stage with nothing to learn by descent is validated once, and stored."""
    folder = context.components.run
    with distributed.main_process_first(), meter(stage.name, quiet=True) as progress:
        if distributed.is_main_process():
            weights, figures = trainer.validate_ema()
            row = {"step": 0.0} | {f"validation/{name}": value for name, value in figures.items()}
            RunLogger(folder, stage, record, clock, progress).improved(weights, row)
    record.done = True
    record.budget = lengths.budget_of(folder, stage)
    folder.save()
    _announce(stage, record)


def _announce(stage: Stage, record: StageRecord) -> None:
    figures = ", ".join(f"{name.split('/')[1]} {value:.3f}" for name, value in record.result.items() if "/" in name)
    done = f"{record.step} steps in {clock_time(record.seconds)}" if record.step else "no steps"
    kept = int(record.result.get("step", record.step))
    remarks = (
        lengths.ending(stage, record),
        f"The weights of step {kept} validated best, and are kept." if kept != record.step else "",
        f"Validation: {figures}." if figures else "",
    )
    log.info("%s", " ".join([f"{record.name}: {done}.", *filter(None, remarks)]))
