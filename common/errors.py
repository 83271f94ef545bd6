"""The two ways mirrorlab tells users about their input."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger("mirrorlab")
"""Notices and warnings. The command line prints them to standard error."""


class InputError(ValueError):
    """Something the user can put right. The message names the cause and, where there is one, the fix."""


@contextmanager
def without_notices() -> Iterator[None]:
    """For a trial whose notices and warnings are not about the user's result."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1) or difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def some(names: Iterable[str], most: int = 3) -> str:
    """The first few names, for a message."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def some_quoted(names: Iterable[str], most: int = 3) -> str:
    return some(map(repr, names), most)
