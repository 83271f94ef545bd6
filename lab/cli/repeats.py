"""An option that takes one value keeps the last that it is given. This says so."""

from collections import Counter
from collections.abc import Sequence
from typing import Any


def repeated_options(group: Any, arguments: Sequence[str]) -> list[str]:
    """`group` is the whole program, as `typer.main.get_command` gives it."""
    command = group
    words = iter(arguments)
    while command is not None and hasattr(command, "commands"):
        command = command.commands.get(next(words, ""))
    options = {name: one for one in getattr(command, "params", ()) for name in one.opts if name.startswith("--")}
    uses: Counter[str] = Counter()
    for word in words:
        if word == "--":
            break
        name, equals, _ = word.partition("=")
        if name in options and not options[name].is_flag:
            uses[name] += 1
            if not equals:
                next(words, None)
    return [name for name, count in uses.items() if count > 1 and not options[name].multiple]
