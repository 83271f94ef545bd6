"""`mirrorlab experiment`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.data_options import DataOptions, read_options
from mirrorlab.cli.options import Overwrite, Plugins
from mirrorlab.common.errors import log
from mirrorlab.training.signals import stops_as_interrupts


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The experiment: recipe, variants, seeds, steps.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The experiment's folder. By default runs/ and the file's name.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The data, in place of the file's own.")] = None,
    settings: DataOptions = None,
    judge: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A run whose captioner judges, in place of training one.")
    ] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", help="Repeat it for several workers: cuda:0 and cuda:1, or cpu twice."),
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the tasks to Slurm, and wait for them.")] = False,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An option of sbatch for each job, such as gpus=1. It implies --slurm."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check everything, and list the work left with its time, memory and disk.")
    ] = False,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
) -> None:
    """Train variants of a recipe over several seeds, and compare them in one report. Repeat it to continue."""
    reading = read_options(settings).model_dump(exclude_unset=True)
    from mirrorlab.train.experiments.run import dry_run_report, experiment, folder_for
    from mirrorlab.training.devices import keeping_freed_memory

    if dry_run:
        for line in dry_run_report(file, out, data, judge, reading, overwrite, devices[0] if devices else None):
            print(line)
        return
    of_jobs = {key.removeprefix("--"): value or True for key, _, value in (one.partition("=") for one in sbatch or ())}
    with stops_as_interrupts(), keeping_freed_memory():
        report = experiment(
            file,
            out,
            data=data,
            judge=judge,
            devices=devices or (),
            plugins=plugins or (),
            data_options=reading,
            overwrite=overwrite,
            slurm=of_jobs if slurm or sbatch else None,
        )
    for variant in report["variants"]:
        if "answer" in variant:
            log.info("%s", variant["answer"]["sentence"])
    print(folder_for(file, out) / "report.html")
    if report["failures"]:
        log.warning("%d of the runs failed; the report says why. The same command retries.", len(report["failures"]))
        raise typer.Exit(1)
