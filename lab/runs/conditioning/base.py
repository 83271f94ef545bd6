"""What the conditioning of a generator and of a captioner have in common."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from mirrorlab.common.errors import InputError
from mirrorlab.common.text import read_json
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.parse import parse_extras
from mirrorlab.corpus.extras.types import NEEDS, NONE, Extras
from mirrorlab.runs.components import Components

Given = Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | PathLike[str]
"""One JSON object, a list of them, or a file that holds either."""


class Conditioning:
    need: ClassVar[str | None] = None  # the key in `corpus.extras.types.NEEDS`, which a network names as its `needs`

    def __init__(self, components: Components) -> None:
        self.components = components
        self.run = components.run
        self.settings = components.run.settings

    @property
    def given_fields(self) -> tuple[str, ...]:
        """Those of `Extras` that a user may pass with `--given`."""
        return NEEDS[self.need].fields if self.need else ()

    def prepare(self, train: Sequence[Example]) -> None:
        """Learns what it must from the training examples, such as the names of their keypoints."""

    def read_given(self, given: Given | None) -> list[Extras]:
        if given is None:
            return []
        if self.need is None or not self.given_fields:
            raise InputError("This model takes no extra input. Drop --given.")
        path = Path(given) if isinstance(given, str | PathLike) else None
        value, where, folder = (read_json(path), str(path), path.parent) if path else (given, "`given`", Path())
        if isinstance(value, list | tuple) and value:
            listed = [parse_extras(one, f"item {number} of {where}", folder) for number, one in enumerate(value, 1)]
        else:
            listed = [parse_extras(value, where, folder)]
        for name in (field.name for field in fields(Extras) if field.name not in self.given_fields):
            if any(getattr(extras, name) for extras in listed):
                raise InputError(f"This model takes {NEEDS[self.need].what}, and would ignore the {name} in {where}.")
        return listed

    def learn_names(self, names: Iterable[str], room: int, setting: str) -> None:
        """Numbers the training data's keypoints or styles, after any that the run knows."""
        index = self.run.index
        index.names = [*index.names, *sorted(set(names) - set(index.names))]
        if len(index.names) > room:
            raise InputError(
                f"The data has {len(index.names)} kinds, such as {index.names[-1]!r}. Raise {setting} from {room}."
            )


def for_each(given: Sequence[Extras], count: int, things: str) -> list[Extras]:
    if len(given) > 1 and len(given) != count:
        raise InputError(
            f"There are {len(given)} extra inputs for {count} {things}. Give one for all, or one for each."
        )
    return list(given) if len(given) > 1 else [given[0] if given else NONE] * count
