"""Recipes name a system's parts; presets give its size. Both are TOML files of settings."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import tomli

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError, log, unknown
from mirrorlab.common.text import parse_toml, read_toml, too_deep

FOLDER = Path(__file__).resolve().parents[1] / "recipes"
DEFAULT_RECIPE = "mirrorgan-latent"
PRESETS = ("tiny", "laptop", "studio", "paper", "paper-coco")
BUILDS_ON = {"studio": ("laptop",), "paper-coco": ("paper",)}
PHOTOGRAPHS = "photographs"
"""A table of a recipe, or of its entry for a preset. It holds on the user's data, and not on the built-in scenes."""

Values = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    name: str
    task: str
    paper: str
    layers: tuple[Values, ...]  # its built-in ancestors' tables, and its own if it is built in
    own_layers: tuple[Values, ...] = ()  # those of the user's files. Any layer may hold a table of `presets`.
    built_in: str | None = None  # the built-in recipe that it is, or extends
    fidelity: Values = field(default_factory=dict)  # what that one declares; see `fidelity.py`
    about: Values = field(default_factory=dict)  # a built-in recipe's `mechanism`, `input` and `departures`, in words

    def values(self, preset: str, kept: Values | None = None, photographs: bool = False) -> Values:
        """Later layers win: the preset, what is `kept` of a run, then each recipe and its entry for that preset.

        With `photographs`, the tables of that name are laid over the rest of their recipe.
        """
        return merged(self.built_in_values(preset, kept, photographs), self.own_values(preset, photographs))

    def built_in_values(self, preset: str, kept: Values | None = None, photographs: bool = False) -> Values:
        tables = [_read(FOLDER / "presets" / f"{size}.toml") for size in _sizes(preset)]
        values = _at_preset(self.layers, preset)
        on_photographs = values.pop(PHOTOGRAPHS, {})
        tables += [kept or {}, values]
        if photographs:
            tables.append({name: value for name, value in on_photographs.items() if name not in (kept or {})})
        return reduce(merged, tables, {"task": self.task} if self.task == "caption" else {})

    def own_values(self, preset: str, photographs: bool = False) -> Values:
        values: Values = {}
        for layer in self.own_layers:
            own = _at_preset([layer], preset)
            on_photographs = own.pop(PHOTOGRAPHS, {})
            values = merged(merged(values, own), on_photographs if photographs else {})
        return values


def _sizes(preset: str) -> tuple[str, ...]:
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    return (*BUILDS_ON.get(preset, ()), preset)


def _at_preset(layers: Iterable[Values], preset: str) -> Values:
    tables = []
    for layer in layers:
        tables.append({name: value for name, value in layer.items() if name != "presets"})
        tables += [layer.get("presets", {}).get(size, {}) for size in _sizes(preset)]
    return reduce(merged, tables, {})


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Values:
    result = dict(base)
    for name, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(name), Mapping)
        result[name] = merged(result[name], value) if nested else value
    return result


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _last_of_each(pairs: Iterable[tuple[str, Any]]) -> Values:
    values: Values = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            log.warning("%s is set twice; %r is used, and %r is not.", key, value, values[key])
        values[key] = value
    return values


def nested(dotted: Mapping[str, Any]) -> Values:
    """{"a.b": 1} as {"a": {"b": 1}}."""
    values: Values = {}
    for key, value in _last_of_each(_leaves(dotted)).items():
        if key.count(".") > limits.JSON_DEPTH:
            raise too_deep(f"The setting {key[:40]}…")
        for name in reversed(key.split(".")):
            value = {name: value}
        values = merged(values, value)
    return values


def parse_assignments(assignments: Iterable[str]) -> Values:
    """KEY=VALUE strings. A value is read as TOML if it can be, and as plain text if not."""
    pairs: list[tuple[str, Any]] = []
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, as in --set t2i.batch=16; got {assignment!r}.")
        try:
            value = parse_toml(f"value = {text}", f"--set {key}")["value"]
        except tomli.TOMLDecodeError:
            value = None if text in ("none", "null") else text
        pairs += _leaves({key: value})
    return _last_of_each(pairs)


def built_in(task: str | None = None) -> list[str]:
    names = sorted(path.stem for path in FOLDER.glob("*.toml"))
    return names if task is None else [name for name in names if load_recipe(name).task == task]


def _is_built_in(path: Path) -> bool:
    return path.is_relative_to(FOLDER)


def _read(path: Path) -> Values:
    """A dotted key means the same with and without quotes."""
    if _is_built_in(path):
        return tomli.loads(path.read_text(encoding="utf-8"))
    return nested(read_toml(path))


def load_recipe(name: str | Path, beside: Path = Path(), descendants: tuple[Path, ...] = ()) -> Recipe:
    """A built-in recipe, or a file. A file's `extends` is looked up beside it."""
    path = FOLDER / f"{name}.toml" if str(name) in built_in() else (beside / name).resolve()
    if not path.is_file():
        if path.suffix == ".toml":
            raise InputError(f"The recipe file {beside / name} does not exist.")
        raise unknown("recipe", str(name), built_in())
    if path in descendants:
        raise InputError(f"The recipe {path} extends itself.")
    table = _read(path)
    if not table:
        raise InputError(f'The recipe {path} is empty. It needs at least a line such as extends = "attngan".')
    presets = table.get("presets", {})
    if not isinstance(presets, dict) or not all(isinstance(entry, dict) for entry in presets.values()):
        raise InputError(f"In {path}, `presets` must hold tables, such as [presets.tiny].")
    for preset in presets:
        if preset not in PRESETS:
            raise unknown(f"preset in {path}:", preset, PRESETS)
    if not all(isinstance(entry.get(PHOTOGRAPHS, {}), dict) for entry in (table, *presets.values())):
        raise InputError(f"In {path}, `{PHOTOGRAPHS}` must be a table of settings, such as [{PHOTOGRAPHS}.text].")
    parent = Recipe("", "t2i", "", ())
    if "extends" in table:
        parent = load_recipe(str(table.pop("extends")), path.parent, (*descendants, path))
    if _is_built_in(path) and "includes" in table:  # a further base, which is laid over the parent
        base = load_recipe(table.pop("includes"), path.parent)
        parent = replace(parent, layers=parent.layers + base.layers, fidelity=parent.fidelity | base.fidelity)
    task = str(table.get("task", parent.task))
    paper = str(table.pop("paper", parent.paper))
    declared = table.pop("fidelity", {})  # a user's copy of a recipe is theirs to change, and so declares nothing
    about = table.pop("about", {})
    if _is_built_in(path):
        layers = (*parent.layers, table)
        return Recipe(path.stem, task, paper, layers, (), path.stem, parent.fidelity | declared, about)
    return Recipe(path.stem, task, paper, parent.layers, (*parent.own_layers, table), parent.built_in, parent.fidelity)
