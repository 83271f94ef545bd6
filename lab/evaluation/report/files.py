"""The files of a run's report. Unlike its weights, these are files that people edit, and names that they use."""

from mirrorlab.common.outputs import Outputs
from mirrorlab.runs.folder import NUMBERS, Run
from mirrorlab.runs.migrate import is_unmarked_report

PAGE = "report.html"
PROGRESS = "progress.html"
SHEET = "samples/test.png"


def report_outputs(run: Run, with_sheet: bool) -> Outputs:
    """Refuses if the report would replace a file of the user's."""
    paths = [run.path / name for name in ((NUMBERS, PAGE, SHEET) if with_sheet else (NUMBERS, PAGE))]
    if is_unmarked_report(run.path):
        return Outputs(paths, overwrite=True)
    return Outputs(paths, inputs=[run.index.data.path], overwrite=run.overwrite)
