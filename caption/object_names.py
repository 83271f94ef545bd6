"""The names by which captioners call a detector's kinds of object."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files


@cache
def _table() -> dict[str, list[str]]:
    return tomllib.loads(files(__package__).joinpath("object_names.toml").read_text(encoding="utf-8"))


def object_names(kinds: Sequence[str]) -> list[list[str]]:
    """For each of a backbone's `kinds`: its own name in lower case, and then its synonyms and finer names."""
    return [list(dict.fromkeys([kind, *_table().get(kind, ())])) for kind in map(str.lower, kinds)]
