"""Experiments: variants of a recipe, trained over several seeds at equal steps, and compared in one report."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import write_json
from mirrorlab.common.outputs import Outputs
from mirrorlab.common.scripts import load_plugin
from mirrorlab.common.text import read_stored_json
from mirrorlab.runs.folder import locked, vacant
from mirrorlab.runs.migrate import is_unmarked_report
from mirrorlab.train.experiments.checks import check_plan
from mirrorlab.train.experiments.dry_run import describe_work
from mirrorlab.train.experiments.page import render
from mirrorlab.train.experiments.plan import Plan, make_plan
from mirrorlab.train.experiments.runner import TaskRunner
from mirrorlab.train.experiments.scoring import stored_scores
from mirrorlab.train.experiments.slurm import check_slurm, on_slurm
from mirrorlab.train.experiments.standing import settled
from mirrorlab.train.experiments.summary import summarise
from mirrorlab.train.experiments.tasks import SCORING, make_tasks
from mirrorlab.train.experiments.workers import Schedule, in_processes, in_this_process
from mirrorlab.training import distributed
from mirrorlab.training.devices import choose_device

Place = str | PathLike[str]
Reading = Mapping[str, Any] | None
MARK = "experiment.json"
FORMAT = 1


def folder_for(file: Place, out: Place | None) -> Path:
    return Path(out) if out else Path("runs") / Path(file).stem


def _check_folder(out: Path) -> None:
    if vacant(out):
        return
    mark = read_stored_json(out / MARK) if (out / MARK).is_file() else None
    if not isinstance(mark, dict) or not isinstance(version := mark.get("mirrorlab_experiment"), int):
        raise InputError(f"{out} exists and is not an experiment, so it is left alone. Name another folder with --out.")
    if version > FORMAT:
        raise InputError(f"{out} has experiment format {version}; this mirrorlab reads up to {FORMAT}. Upgrade it.")


def _reports(file: Place, out: Path, overwrite: bool) -> Outputs:
    unmarked = is_unmarked_report(out)
    return Outputs([out / "report.json", out / "report.html"], inputs=[file], overwrite=overwrite or unmarked)


def _plan(file: Place, out: Place | None, data: Place | None, judge: Place | None, reading: Reading) -> Plan:
    if distributed.launched() > 1:
        raise InputError("An experiment starts its own processes. Run it without a launcher, and repeat --device.")
    source, reader = (None if place is None else Path(place) for place in (data, judge))
    plan = make_plan(Path(file), folder_for(file, out), source, reader, reading)
    if plan.data and not plan.data.exists():
        raise InputError(f"The data {plan.data} does not exist. Name its place with --data.")
    _check_folder(plan.out)
    return plan


def _schedule(plan: Plan) -> Schedule:
    tasks, finished = make_tasks(plan)
    return Schedule(tasks, finished | {(one.path, SCORING) for one in plan.members if stored_scores(plan, one)})


def dry_run_report(
    file: Place,
    out: Place | None,
    data: Place | None,
    judge: Place | None,
    reading: Reading,
    overwrite: bool,
    device: str | None = None,
) -> Iterator[str]:
    """Check everything, and list the tasks that are left, with their needs. Nothing is written to `out`."""
    plan = _plan(file, out, data, judge, reading)
    _reports(file, plan.out, overwrite)
    data_read = TaskRunner(plan, None, False).data
    plan = settled(plan, data_read.corpus)
    check_plan(plan, data_read, False)
    yield from describe_work(plan, _schedule(plan).waiting, data_read.corpus, choose_device(device))


def experiment(
    file: Place,
    out: Place | None = None,
    *,
    data: Place | None = None,
    judge: Place | None = None,
    devices: str | Sequence[str] = (),
    plugins: Sequence[Place] = (),
    quiet: bool = False,
    data_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    slurm: Mapping[str, object] | None = None,
) -> dict[str, Any]:
    """Run or continue an experiment, and return what it writes to `report.json`.

    A run that fails raises nothing, and is listed under "failures".

    Args:
        file: The experiment's TOML file.
        out: The experiment's folder. By default it is named for the file, under `runs`.
        data: The data, in place of the file's own.
        judge: A run whose captioner judges the cycle, in place of the file's own judge.
        devices: With several devices, each gets a worker process.
        plugins: Files with your own parts, which the workers load.
        quiet: Show no progress.
        data_options: Settings such as {"data.caption_column": "text"}, which say how the data is read.
        overwrite: Replace a report that was edited.
        slurm: Options of sbatch, such as {"time": 120, "gpus": 1}. With them, each task is a job on Slurm.
    """
    names = [devices] if isinstance(devices, str) else devices
    check_count("The number of devices", len(names), 0, counts.WORKERS)
    if slurm is not None:
        check_slurm(slurm, names)
    own_parts = [Path(path) for path in plugins]
    for path in own_parts:
        load_plugin(path)
    plan = _plan(file, out, data, judge, data_options)
    reports = _reports(file, plan.out, overwrite)
    chosen = [*names] if slurm is not None else [str(choose_device(name)) for name in names]  # a login node has no GPU
    runner = TaskRunner(plan, chosen[0] if chosen else None, quiet)
    with locked(plan.out, MARK):
        plan = runner.plan = settled(plan, runner.data.corpus)
        check_plan(plan, runner.data, quiet)
        write_json(plan.out / MARK, {"mirrorlab_experiment": FORMAT})
        schedule = _schedule(plan)
        if slurm is not None and schedule.waiting:
            reasons = on_slurm(plan, schedule.waiting, slurm, runner.device, own_parts)
            schedule.conclude(_schedule(plan).finished, reasons)
        elif len(chosen) > 1:
            in_processes(plan, schedule, chosen, own_parts)
        else:
            in_this_process(runner, schedule)
        scored = {member.path: stored for member in plan.members if (stored := stored_scores(plan, member))}
        report = summarise(plan, runner.data, scored, schedule.failed)
        reports.write_json(plan.out / "report.json", report)
        reports.write(plan.out / "report.html", render(plan, report, scored))
    log.info("Wrote %s.", plan.out / "report.html")
    return report
