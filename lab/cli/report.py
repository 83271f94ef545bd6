"""`mirrorlab report`."""

from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.cli.options import Overwrite, listed
from mirrorlab.corpus.errors import log


def command(
    sources: Annotated[
        list[Path], typer.Argument(metavar="RUN_OR_SCORES...", help="Run folders, files saved from --json, or ratings.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where comparison.html, .md, .csv and .tex go.")] = Path(
        "comparison"
    ),
    published: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help="Quote published rows: coco, cub, flickr8k, flickr30k, flowers or nocaps."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Set runs and saved scores side by side, as a page and as Markdown, CSV and LaTeX tables."""
    from mirrorlab.eval.comparison import compare, write_comparison
    from mirrorlab.eval.comparison.formats import as_markdown
    from mirrorlab.ratings.systems import load_systems

    comparison = compare(load_systems(sources), listed(published))
    read = [source for source in sources if not source.is_dir()]
    written = write_comparison(comparison, out, overwrite=overwrite, inputs=read)
    print(as_markdown(comparison), end="")
    log.info("Wrote %s.", ", ".join(map(str, written)))
