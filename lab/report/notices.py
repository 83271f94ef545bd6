"""The warnings that the terminal gave, for the report."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from mirrorlab.corpus.errors import log

MOST = 50
_FOLDERS = re.compile(r"(?<![\w:/.])(?:/|[A-Za-z]:\\|~/)(?:[^/\\\n]*?[^/\\\s,;:][/\\])+")


def without_folders(message: str) -> str:
    """Absolute paths keep only their last name. A report is passed on, and the rest can name its user."""
    return _FOLDERS.sub("…/", message)


class _Recorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = without_folders(record.getMessage())
        if message not in self.messages and len(self.messages) < MOST:
            self.messages.append(message)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """The list grows as warnings are given. Inside another recording, it is that one's list."""
    if outer := [handler for handler in log.handlers if isinstance(handler, _Recorder)]:
        yield outer[0].messages
        return
    log.addHandler(recorder := _Recorder())
    try:
        yield recorder.messages
    finally:
        log.removeHandler(recorder)
