"""Tables of parts, under the names by which recipes choose them. Built-in parts and users' own enter alike."""

from collections.abc import Callable
from typing import Any, TypeVar

from mirrorlab.common.errors import InputError, unknown

Part = TypeVar("Part", bound=type)

OWN_PARTS = "If it is one of your own, name its file with --plugin."


class Registry(dict[str, Part]):
    def __init__(self, setting: str, base: type) -> None:
        super().__init__()
        self.setting = setting
        self.base = base

    def __missing__(self, name: str) -> Part:
        raise InputError(f"{unknown(self.setting, name, self)} {OWN_PARTS}")

    def register(self, name: str) -> Callable[[Part], Part]:
        """A class decorator. A user's part may be replaced, as when a notebook's cell runs again."""
        check_part_name(name, self.get(name) if isinstance(name, str) else None)

        def add(part: Part) -> Part:
            if not (isinstance(part, type) and issubclass(part, self.base)):
                raise InputError(f"The part {name!r} must be a subclass of {self.base.__name__}.")
            self[name] = part
            return part

        return add


def is_built_in(part: Any) -> bool:
    return str(getattr(part, "__module__", "")).startswith("mirrorlab.")


def check_part_name(name: str, holder: object) -> None:
    """`holder` is the part that has this name already, if any."""
    if not isinstance(name, str) or not name or "." in name:
        raise InputError(f'A part needs a name without dots, as in @mirrorlab.register_loss("mine"); got {name!r}.')
    if is_built_in(holder):
        raise InputError(f"{name!r} is built in. Give your part another name.")
