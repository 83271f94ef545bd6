"""`mirrorlab serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.data_options import DataOptions, read_options
from mirrorlab.cli.options import MODEL, Device, Plugins
from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.outputs import Outputs
from mirrorlab.evaluation.ratings import ANSWERS

RATING = "Rating studies"


def command(
    run: Annotated[Path | None, typer.Argument(help=f"{MODEL} By default both of those.")] = None,
    compare: Annotated[Path | None, typer.Option(metavar="RUN2", help="A second run, to set beside the first.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no password.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port; 0 takes any free one.")] = 7860,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another name by which browsers may reach it.")
    ] = None,
    rate_only: Annotated[
        bool, typer.Option("--rate-only", help="Serve only the rating page.", rich_help_panel=RATING)
    ] = False,
    questions: Annotated[
        int | None, typer.Option(help="Questions for each rater in each study. Default: 100.", rich_help_panel=RATING)
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Real images and captions. By default the run's own.", rich_help_panel=RATING)
    ] = None,
    settings: DataOptions = None,
    ratings: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Where answers go. By default in the run.", rich_help_panel=RATING),
    ] = None,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Try a run in the browser, compare two, and let people rate their images."""
    check_count("--port", port, 0, 65_535)
    if questions is not None:
        check_count("--questions", questions, 2, counts.QUESTIONS)
    reading = read_options(settings)
    if find_spec("flask") is None:
        raise InputError('The playground needs Flask, the extra `web`: pip install ".[web]" in mirrorlab\'s folder.')
    if ratings is not None and ratings.suffix != ".jsonl":
        raise InputError(f"--ratings takes a file whose name ends in .jsonl, not {ratings}.")
    from mirrorlab.evaluation.ratings.answers import read_answers

    if ratings:
        Outputs([ratings], overwrite=True, option="--ratings")  # it is only appended to, and only if it holds answers
        read_answers(ratings)
    from mirrorlab.inference.pipeline import open_pipeline
    from mirrorlab.playground.app import create_app
    from mirrorlab.playground.network import Hosts, address_of, listen, server_on
    from mirrorlab.playground.studies import Studies
    from mirrorlab.playground.subject import everyday_subject, subjects_of

    with listen(host, port) as listener:
        pipelines = [open_pipeline(path, device) for path in (run, *filter(None, [compare]))]
        subjects = subjects_of(pipelines)
        if run is None:
            log.info("Using the built-in model, which knows only flowers. `mirrorlab serve RUN` serves your own.")
        describer = None if run or compare or rate_only else everyday_subject(device)
        default = run / ANSWERS if run == pipelines[0].components.run.path else Path(ANSWERS)
        studies = Studies(subjects, ratings or default, data, questions or 100, reading)
        if questions and not subjects[0].draws:
            log.warning("--questions has no effect: the run has no generator, so it has no images to rate.")
        if rate_only and compare and not studies.other:
            log.warning("--compare has no effect with --rate-only, since that run has no generator.")
        if rate_only or data or ratings or settings:
            studies.prepare()
        studies.publish()
        hosts = Hosts.of(listener.getsockname()[0], [host, *(allow_host or ())])
        server = server_on(listener, create_app(subjects, studies, hosts, rate_only, describer))
        print(address_of(listener), flush=True)
        log.info("Open this address in a browser. Ctrl+C stops the server.")
        server.serve_forever()
