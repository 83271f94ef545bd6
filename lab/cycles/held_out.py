"""A run's data, for a command that is given the run."""

from pathlib import Path

from mirrorlab.corpus.errors import log
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.runs.data import Data, load_data
from mirrorlab.settings import RunSettings


def load_with(path: Path | None, settings: RunSettings, options: ReadOptions | None) -> Data:
    """Those of the `options` that were set take the place of the run's own."""
    changes = options.model_dump(exclude_unset=True) if options else {}
    if changes and path is None:
        log.warning("--set data.%s has no effect: the built-in scenes are read from no file.", ", data.".join(changes))
    changed = settings.model_copy(update={"data": settings.data.model_copy(update=changes)})
    return load_data(path, changed, quiet=False)
