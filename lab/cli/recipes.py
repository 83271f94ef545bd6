"""`mirrorlab recipes`."""

from pathlib import Path
from typing import Annotated

import tomli_w
import typer

from mirrorlab.cli.options import Json, Plugins
from mirrorlab.cli.output import print_json
from mirrorlab.common.errors import log
from mirrorlab.runs.families import FAMILIES, START_WITH
from mirrorlab.runs.fidelity import declared, fidelity_of, in_brief
from mirrorlab.runs.recipes import DEFAULT_RECIPE, Values, built_in, load_recipe, nested


def recipes(
    name: Annotated[str | None, typer.Argument(help="A built-in recipe, or a TOML file.")] = None,
    preset: Annotated[str | None, typer.Option(help="The size at which NAME is resolved. By default laptop.")] = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """List the built-in recipes by family, or print every setting that takes effect in one, as a recipe file."""
    if name is None:
        if preset:
            log.warning("--preset has no effect without a recipe's name.")
        _list_recipes(as_json)
        return
    recipe = load_recipe(name)
    preset = preset or "laptop"
    settings = _resolved(name, preset)
    if as_json:
        about = {"name": recipe.name, "task": recipe.task, "paper": recipe.paper, "preset": preset}
        print_json(about | {"fidelity": declared(recipe), "settings": settings})
    else:
        if fidelity := fidelity_of(recipe.built_in, recipe.values(preset, photographs=preset != "tiny")):
            print(f"# {fidelity.statement}")
        for departure in recipe.about.get("departures", ()):
            print(f"# {departure}")
        print(f"# Resolved for --preset {preset}. Settings that are unset or have no effect are left out.")
        print(tomli_w.dumps({"paper": recipe.paper} | settings), end="")


def _list_recipes(as_json: bool) -> None:
    found = {name: load_recipe(name) for name in built_in()}
    if as_json:
        print_json(
            [
                {"name": name, "task": recipe.task, "paper": recipe.paper, "fidelity": declared(recipe)}
                for name, recipe in found.items()
            ]
        )
        return
    for family, names in FAMILIES.items():
        print(family)
        for name in names:
            recipe = found[name]
            mark = " *" if name in START_WITH else ""
            print(f"{mark:<3}{name:<19} {recipe.task:<8} {recipe.paper} [{in_brief(recipe)}]")
        print()
    print(f"* Start with one of these. The default is {DEFAULT_RECIPE}.")
    print("The brackets say what a recipe was written from, and at which presets a network is not its paper's.")


def _resolved(name: str, preset: str) -> Values:
    from mirrorlab.runs.settings import flattened
    from mirrorlab.train.request import Request
    from mirrorlab.train.unread import unread

    data = None if preset == "tiny" else Path()  # as at each size's usual data, which is not read
    request = Request(data, name, preset, None, None, None, {}, None, None)
    _, _, settings = request.resolve(None)
    values = flattened(settings.model_dump(mode="json", exclude_none=True))
    without_effect = unread(settings, values)
    return nested({key: value for key, value in values.items() if key not in without_effect})
