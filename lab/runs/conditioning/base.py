"""What the conditioning of a generator and of a captioner have in common."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import NEEDS, Extras
from mirrorlab.runs.components import Components
from mirrorlab.runs.conditioning.given import Given, read_given


class Conditioning:
    need: ClassVar[str | None] = None  # the key in `corpus.extras.types.NEEDS`, which a network names as its `needs`

    def __init__(self, components: Components) -> None:
        self.components = components
        self.run = components.run
        self.settings = components.run.settings

    @property
    def given_fields(self) -> tuple[str, ...]:
        """Those of `Extras` that a user may pass with `--given`."""
        return ()

    def prepare(self, train: Sequence[Example]) -> None:
        """Learns what it must from the training examples, such as the names of their keypoints."""

    def read_given(self, given: Given | None) -> list[Extras]:
        if given is None:
            return []
        if self.need is None or not self.given_fields:
            raise InputError("This model takes no extra input. Drop --given.")
        return read_given(given, self.given_fields, NEEDS[self.need].what)

    def learn_names(self, names: Iterable[str], room: int, setting: str) -> None:
        """Numbers the training data's keypoints or styles, after any that the run knows."""
        index = self.run.index
        index.names = [*index.names, *sorted(set(names) - set(index.names))]
        if len(index.names) > room:
            raise InputError(
                f"The data has {len(index.names)} kinds, such as {index.names[-1]!r}. Raise {setting} from {room}."
            )
