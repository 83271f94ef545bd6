"""Tables of parts, under the names by which recipes choose them."""

from collections.abc import Callable
from typing import TypeVar

from mirrorlab.corpus.errors import InputError, unknown

Part = TypeVar("Part", bound=type)
Unread = tuple[str, tuple[str, ...]]
"""A reason, and the options of a part that have no effect because of it."""


class Registry(dict[str, Part]):
    def __init__(self, setting: str) -> None:
        super().__init__()
        self.setting = setting

    def __missing__(self, name: str) -> Part:
        raise unknown(self.setting, name, self)

    def register(self, name: str) -> Callable[[Part], Part]:
        """A class decorator. Running a file twice is harmless, but two classes cannot share a name."""

        def add(part: Part) -> Part:
            if _full_name(self.get(name, part)) != _full_name(part):
                raise InputError(f"{self.setting}={name} already names {_full_name(self[name])}. Choose another name.")
            self[name] = part
            return part

        return add


def _full_name(part: type) -> str:
    return f"{part.__module__}.{part.__qualname__}"
