"""Reading `--given`, and holding it against what the model takes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError
from mirrorlab.common.text import read_json
from mirrorlab.corpus.extras.parse import parse_extras
from mirrorlab.corpus.extras.types import NONE, Extras

Given = Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | PathLike[str]
"""One JSON object, a list of them, or a file that holds either."""


def read_given(given: Given, taken: Collection[str], what: str) -> list[Extras]:
    """`taken` are the fields that the model reads, and `what` says them in words."""
    path = Path(given) if isinstance(given, str | PathLike) else None
    value, where, folder = (read_json(path), str(path), path.parent) if path else (given, "`given`", Path())
    if isinstance(value, list | tuple) and value:
        listed = [parse_extras(one, f"item {number} of {where}", folder) for number, one in enumerate(value, 1)]
    else:
        listed = [parse_extras(value, where, folder)]
    for name in (field.name for field in fields(Extras) if field.name not in taken):
        if any(getattr(extras, name) for extras in listed):
            raise InputError(f"This model takes {what}, and would ignore the {name} in {where}.")
    return listed


def for_each(given: Sequence[Extras], count: int, things: str) -> list[Extras]:
    if len(given) > 1 and len(given) != count:
        raise InputError(
            f"There are {len(given)} extra inputs for {count} {things}. Give one for all, or one for each."
        )
    return list(given) if len(given) > 1 else [given[0] if given else NONE] * count
