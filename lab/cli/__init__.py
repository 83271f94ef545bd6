"""The `mirrorlab` command. Command modules import the heavy libraries only when they run."""

import io
import logging
import os
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

import mirrorlab
from mirrorlab.cli import (
    caption,
    cycles,
    data,
    doctor,
    edit,
    evaluate,
    experiment,
    export,
    importing,
    recipes,
    report,
    score_captions,
    score_images,
    search,
    serve,
    train,
    use,
)
from mirrorlab.cli.output import Notices
from mirrorlab.cli.repeats import repeated_options
from mirrorlab.common.errors import InputError, log
from mirrorlab.training.launchers import follow_srun

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("run")(train.training_command(None))
app.add_typer(train.app, name="train")
for command in (use.generate, caption.caption, use.cycle, edit.edit, cycles.interpolate, cycles.probe):
    app.command()(command)
app.command("search")(search.command)
app.command("recipes")(recipes.recipes)
app.command("experiment")(experiment.command)
app.command("evaluate")(evaluate.command)
score = typer.Typer(help="Score captions or images from any system.", no_args_is_help=True)
score.command("captions")(score_captions.command)
score.command("images")(score_images.command)
app.add_typer(score, name="score")
app.command("report")(report.command)
app.command("doctor")(doctor.command)
app.command("serve")(serve.command)
app.command("import")(importing.command)
app.command("export")(export.command)
app.add_typer(data.app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mirrorlab {mirrorlab.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train, use and score text-to-image GANs and captioners."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 2 for a user's mistake or a failed file operation, 130 when interrupted."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    notices = Notices()
    level = log.level
    results = sys.stdout
    follow_srun()
    if os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ:  # the first process speaks for all
        notices.setLevel(logging.ERROR)
        results = io.StringIO()
    log.addHandler(notices)
    log.setLevel(logging.INFO)
    try:
        for option in repeated_options(typer.main.get_command(app), sys.argv[1:] if arguments is None else arguments):
            log.warning("%s takes one value and is given more than once; only the last is used.", option)
        with redirect_stdout(results):
            app(arguments, prog_name="mirrorlab")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(notices)
        log.setLevel(level)
