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


_USUAL_WORDS = {
    "lr|learning_rate": "rate",
    "ema|ema_decay": "average",
    "backbone|image_encoder": "trunk",
    "n_critic|d_steps": "every",
    "optimizer": "optimiser",
    "batch_size": "batch",
    "image_column": "picture_column",
    "images": "pictures",
    "warmup|warmup_steps": "warm_up",
    "grad_clip": "clip",
    "nz|z_dim": "noise",
}
"""What other programs call our settings."""


def unknown_setting(name: str, known: Iterable[str]) -> InputError:
    """As `unknown`. A guess in the field's usual words finds the key that has most of its words, in our spelling."""
    ours = {usual: word for several, word in _USUAL_WORDS.items() for usual in several.split("|")}
    words = [ours.get(word, word) for word in name.lower().split(".")]
    keys = sorted(known, key=lambda key: (-len({*key.split(".")} & {*words}), "t2i.generator" not in key, len(key)))
    meant = [key for key in keys if key.rpartition(".")[2] == words[-1]]
    if meant and words != name.split("."):
        return InputError(f"Unknown setting {name!r}. Did you mean {meant[0]!r}?")
    return unknown("setting", name, keys)


def some(names: Iterable[str], most: int = 3) -> str:
    """The first few names, for a message."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def some_quoted(names: Iterable[str], most: int = 3) -> str:
    return some(map(repr, names), most)
