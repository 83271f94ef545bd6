"""A `grid` makes a variant for each combination of the values that it lists."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from mirrorlab.common.errors import InputError
from mirrorlab.runs.recipes import nested
from mirrorlab.runs.settings import flattened

Values = dict[str, Any]


def axes_of(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The lists of values, by the settings' dotted names."""
    axes = flattened(nested(grid))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{key} must be a list of values, such as [0, 1], and not {values!r}.")
        if any(value in values[:place] for place, value in enumerate(values)):
            raise InputError(f"grid.{key} lists a value twice.")
    return axes


def size_of(axes: Mapping[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def cells(axes: Mapping[str, list[Any]]) -> Iterator[tuple[str, Values]]:
    """The name and the settings of each combination. The last key changes fastest."""
    short = {key: _shortest_ending(key, axes) for key in axes}
    for values in product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        yield ", ".join(f"{short[key]} = {_shown(value)}" for key, value in settings.items()), settings


def _shortest_ending(key: str, keys: Collection[str]) -> str:
    parts = key.split(".")
    endings = (".".join(parts[start:]) for start in reversed(range(len(parts))))
    return next((one for one in endings if sum(f".{other}".endswith(f".{one}") for other in keys) == 1), key)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
