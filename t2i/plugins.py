"""Users' own refiners and losses. They join by being imported; nothing that a run stores can cause that."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.corpus.io.files import key_of
from mirrorlab.t2i.attention import REFINERS
from mirrorlab.t2i.discriminators.base import DISCRIMINATORS
from mirrorlab.t2i.generators.base import GENERATORS
from mirrorlab.t2i.losses.base import D_LOSSES, G_LOSSES, Loss
from mirrorlab.t2i.settings import GanSettings

Part = TypeVar("Part")
TABLES: Mapping[str, dict[str, Any]] = {
    "refiner": REFINERS,
    "generator": GENERATORS,
    "discriminator": DISCRIMINATORS,
    "generator loss": G_LOSSES,
    "discriminator loss": D_LOSSES,
}
BUILT_IN = {where: frozenset(table) for where, table in TABLES.items()}


def _adder(where: str, name: str, as_entry: Callable[[Any], object] = lambda part: part) -> Callable[[Part], Part]:
    if not isinstance(name, str) or not name or "." in name:
        raise InputError(f'A part needs a name without dots, as in @mirrorlab.register_loss("mine"); got {name!r}.')
    if name in BUILT_IN[where]:
        raise InputError(f"{name!r} is built in. Give your part another name.")

    def add(part: Part) -> Part:
        TABLES[where][name] = as_entry(part)
        return part

    return add


def register_refiner(name: str) -> Callable[[Part], Part]:
    """Decorates a module class, which recipes can then name in t2i.generator.refiner."""
    return _adder("refiner", name)


def register_loss(name: str, trains: Literal["generator", "discriminator"] = "generator") -> Callable[[Part], Part]:
    """Decorates a function of the step, which recipes can then weigh among that network's losses."""
    if trains not in ("generator", "discriminator"):
        raise unknown("network", trains, ["generator", "discriminator"])
    return _adder(f"{trains} loss", name, partial(Loss, from_text=trains == "generator"))


def only_built_in(settings: GanSettings) -> bool:
    return (
        settings.generator.kind in BUILT_IN["generator"]
        and settings.discriminator.kind in BUILT_IN["discriminator"]
        and settings.generator.refiner in BUILT_IN["refiner"]
        and settings.generator.losses.keys() <= BUILT_IN["generator loss"]
        and settings.discriminator.losses.keys() <= BUILT_IN["discriminator loss"]
    )


def load_plugin(path: Path) -> None:
    """Runs the Python file that the user named. Its own errors keep their traceback."""
    name = f"mirrorlab_plugin_{key_of(str(path.resolve()))}"
    spec = importlib.util.spec_from_file_location(name, path) if path.is_file() and path.suffix == ".py" else None
    if spec is None or spec.loader is None:
        raise InputError(f"The plugin {path} is not a Python file." if path.exists() else f"{path} does not exist.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
