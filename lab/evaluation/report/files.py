"""The files of a run's report. Unlike its weights, these are files that people edit, and names that they use."""

from pathlib import Path

from mirrorlab.common.outputs import MARKS, Outputs
from mirrorlab.runs.folder import NUMBERS, Run

PAGE = "report.html"
PROGRESS = "progress.html"
SHEET = "samples/test.png"


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()


def _own_but_unmarked(folder: Path) -> bool:
    """A report of an earlier release, which had neither marks nor a "truncation"; or one copied without its marks."""
    ours = _holds(folder / NUMBERS, '"resumed_at":') and _holds(folder / PAGE, "· mirrorlab</title>")
    return ours and not ((folder / MARKS).exists() and _holds(folder / NUMBERS, '"truncation":'))


def report_outputs(run: Run, with_sheet: bool) -> Outputs:
    """Refuses if the report would replace a file of the user's."""
    paths = [run.path / name for name in (NUMBERS, PAGE, *[SHEET] * with_sheet)]
    if _own_but_unmarked(run.path):
        return Outputs(paths, overwrite=True)
    return Outputs(paths, inputs=[run.index.data.path], overwrite=run.overwrite)
