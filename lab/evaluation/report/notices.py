"""The warnings that the terminal gave, for the report."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mirrorlab.common.errors import log

MOST = 50
_FOLDERS = re.compile(r"(?<![\w:/.])(?:/|[A-Za-z]:\\|~/)(?:[^/\\\s]+[/\\])+")


def without_folders(message: str) -> str:
    """Absolute paths keep only their last name. A report is passed on, and the rest can name its user."""
    return _FOLDERS.sub("…/", message.replace(f"{Path.home()}{os.sep}", "~/"))


class _Recorder(logging.Filter):
    """A handler would keep Python from printing the warnings of a program that has none."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and len(self.messages) < MOST:
            message = without_folders(record.getMessage())
            if message not in self.messages:
                self.messages.append(message)
        return True


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """The list grows as warnings are given. Inside another recording, it is that one's list."""
    if outer := [one for one in log.filters if isinstance(one, _Recorder)]:
        yield outer[0].messages
        return
    log.addFilter(recorder := _Recorder())
    try:
        yield recorder.messages
    finally:
        log.removeFilter(recorder)
