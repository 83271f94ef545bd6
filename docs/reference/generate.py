"""Writes the reference pages from the code: python docs/reference/generate.py"""

from importlib import import_module
from pathlib import Path

NAMES = ("recipes", "commands", "settings", "python")
NOTE = "<!-- Written by generate.py from the code. Edit the docstrings, help texts and recipes there. -->"


def page(name: str) -> str:
    title, rest = import_module(f"{name}_page").page().split("\n", 1)
    return f"{title}\n\n{NOTE}\n{rest}"


if __name__ == "__main__":
    for name in NAMES:
        Path(__file__).with_name(f"{name}.md").write_text(page(name), encoding="utf-8", newline="\n")
