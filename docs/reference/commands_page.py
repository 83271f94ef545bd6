"""The page of commands, from their help texts."""

from collections.abc import Iterator
from typing import Any

import typer.main

from mirrorlab.cli import app

HEAD = """# Commands

`mirrorlab COMMAND --help` prints the same text. Results go to standard output and messages to standard error. A \
mistake in the input ends a command with exit status 2.
"""


def row(parameter: Any) -> str:
    is_option = parameter.param_type_name == "option"
    name = ", ".join(f"`{flag}`" for flag in (*parameter.opts, *parameter.secondary_opts))
    default = "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"
    label = name if is_option else f"`{parameter.name.upper()}`"
    return f"| {label} | {'required' if parameter.required else default} | {parameter.help} |"


def entries(path: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, child in command.commands.items():
            yield from entries(f"{path} {name}", child)
        return
    yield f"\n## {path}\n\n{' '.join(command.help.split())}\n"
    yield "| Argument or option | Default | Meaning |\n|---|---|---|"
    yield from (row(parameter) for parameter in command.params if not parameter.hidden)


def page() -> str:
    return "\n".join([HEAD.rstrip(), *entries("mirrorlab", typer.main.get_command(app))]) + "\n"
