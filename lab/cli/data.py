"""`mirrorlab data check` and `mirrorlab data get`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirrorlab.cli.annotate import annotate
from mirrorlab.cli.data_options import DataOptions, read_options
from mirrorlab.cli.options import Overwrite
from mirrorlab.cli.output import print_json
from mirrorlab.common.errors import InputError, log, unknown
from mirrorlab.common.files import cache_dir, key_of, write_text
from mirrorlab.common.limits import SHEET_IMAGES
from mirrorlab.common.outputs import Outputs

if TYPE_CHECKING:
    from mirrorlab.corpus.examples import Corpus

app = typer.Typer(help="Check your own data, give it boxes, or fetch a public set.", no_args_is_help=True)

_PROBLEMS_SHOWN = 20
_LENGTH = "text.max_words="
_USUAL_WORDS = 20  # the laptop preset's


@app.command()
def check(
    data: Annotated[Path, typer.Argument(help="A folder, an annotation file or an archive.")],
    settings: DataOptions = None,
    sheet: Annotated[Path | None, typer.Option(help="The contact sheet's .html file; by default in the cache.")] = None,
    examples: Annotated[int, typer.Option(min=0, max=SHEET_IMAGES, help="How many images to show.")] = 60,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every problem.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Open every image; give counts, problems, duplicates and a contact sheet."""
    from mirrorlab.corpus.loading.check import checked, spread, with_lengths_checked
    from mirrorlab.corpus.loading.read import read_corpus
    from mirrorlab.corpus.loading.sheet import contact_sheet

    if sheet and sheet.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The contact sheet is a web page, so {sheet} should end in .html.")
    outputs = Outputs([sheet], inputs=[data], overwrite=overwrite, option="--sheet")
    lengths = [setting for setting in settings or () if setting.startswith(_LENGTH)]
    options = read_options([setting for setting in settings or () if setting not in lengths])
    fixed = _max_words(lengths[-1]) if lengths else None
    corpus = with_lengths_checked(checked(read_corpus(data, options, to_train=True)), _USUAL_WORDS, fixed)
    shown = spread(corpus, examples)
    if as_json:
        listed = [{"file": example.image.name, "captions": example.captions} for example in shown]
        print_json({**_counts(corpus), "problems": corpus.problems, "examples": listed})
    else:
        _print_summary(corpus)
    page = contact_sheet(data.resolve().name, corpus, shown)
    if sheet:
        outputs.write(sheet, page)
    else:
        sheet = cache_dir("sheets") / f"{key_of(str(data.resolve()))}.html"
        write_text(sheet, page)
    log.info("Contact sheet: %s", sheet)


@app.command()
def get(
    name: Annotated[str, typer.Argument(help="The set: flowers, cub, flickr8k or coco.")],
    out: Annotated[Path | None, typer.Option(help="The folder to fill; by default data/NAME.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show size, terms and addresses.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Download a public data set, verify it, and join its images with their captions."""
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    from mirrorlab.corpus.loading import download
    from mirrorlab.corpus.loading.catalogue import CATALOGUE
    from mirrorlab.corpus.loading.read import read_corpus

    if name not in CATALOGUE:
        raise unknown("data set", name, CATALOGUE)
    data = CATALOGUE[name]
    folder = out or Path("data", name)
    print(f"{data.title}\nBy {data.credit}.\nTerms: {data.terms}")
    for archive in data.archives:
        size = f"{archive.size / 1e6:,.0f} MB" if archive.size else "no published size or checksum"
        print(f"  {archive.name} ({size}): {archive.page or archive.urls[0]}", flush=True)
    if dry_run:
        return
    with Progress(
        *Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(name, total=None)

        def show(file: str, done: int, size: int | None) -> None:
            bar.update(task, description=file, completed=done, total=size)

        download.get(data, folder, show, overwrite)
    _print_summary(read_corpus(folder))
    log.info("Ready; the archives in %s may be deleted. Train with: mirrorlab run %s", folder, folder)


app.command()(annotate)


def _max_words(setting: str) -> int:
    value = setting.removeprefix(_LENGTH).strip()
    if not (value.isdecimal() and len(value) < 10 and int(value)):
        raise InputError(f"text.max_words must be a whole number of words, not {value!r}.")
    return int(value)


def _counts(corpus: "Corpus") -> dict[str, object]:
    from mirrorlab.corpus.loading.check import groups_of

    groups = groups_of(corpus)
    return {
        "format": corpus.format,
        "images": sum(map(len, groups.values())),
        "captions": sum(len(example.captions) for examples in groups.values() for example in examples),
        "splits": {name: len(examples) for name, examples in groups.items()},
    }


def _print_summary(corpus: "Corpus") -> None:
    for name, value in {**_counts(corpus), "problems": len(corpus.problems)}.items():
        text = ", ".join(f"{split} {count}" for split, count in value.items()) if isinstance(value, dict) else value
        print(f"{name:<9} {text}")
    for problem in corpus.problems[:_PROBLEMS_SHOWN]:
        print(f"  {problem}")
    if len(corpus.problems) > _PROBLEMS_SHOWN:
        print(f"  … and {len(corpus.problems) - _PROBLEMS_SHOWN:,} more; `mirrorlab data check --json` lists them all.")
