"""The page of settings, from their docstrings."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from mirrorlab.caption.models import CAPTIONERS, CaptionSettings
from mirrorlab.runs.recipes import DEFAULT_RECIPE, load_recipe
from mirrorlab.runs.settings import RunSettings, flattened, limits, parse_settings
from mirrorlab.shared_encoders.image import BACKBONES, BackboneSettings
from mirrorlab.shared_encoders.text import TEXT_ENCODERS, TextSettings
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.t2i.models import DiscriminatorSettings, GeneratorSettings
from mirrorlab.training.settings import LoopSettings, OptimiserSettings, Settings

PRESETS = ("tiny", "laptop", "paper")
PARTS: dict[type[BaseModel], Mapping[str, Any]] = {
    TextSettings: TEXT_ENCODERS,
    BackboneSettings: BACKBONES,
    CaptionSettings: CAPTIONERS,
    GeneratorSettings: GENERATORS,
    DiscriminatorSettings: DISCRIMINATORS,
}

HEAD = f"""# Settings

Change one with `--set KEY=VALUE`, in a [recipe file](../guides/recipes.md#your-own-recipe), or with \
`run(settings={{...}})`. [Training](../guides/training.md#which-setting-wins) says which value wins.

The defaults are those of `{DEFAULT_RECIPE}`. Three values are for {", ".join(f"`{name}`" for name in PRESETS)}. \
`mirrorlab recipes NAME --preset NAME` prints any other recipe's, and leaves out the keys that it does not read.

Where no other limit is given, a count may be 10⁹, a seed ±2⁶⁴ and a factor 10³⁸. Within the limits, a network is \
still refused if its weights and optimiser state exceed the device's memory.
"""


@cache
def declared(model: type[BaseModel]) -> dict[str, str]:
    """Of its own fields: their docstrings, or else their `Field`'s description."""
    found = {name: field.description for name, field in model.model_fields.items() if field.description}
    definition = ast.parse(textwrap.dedent(inspect.getsource(model))).body[0]
    assert isinstance(definition, ast.ClassDef)
    for statement, following in pairwise(definition.body):
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
            found[ast.unparse(statement.target)] = " ".join(ast.literal_eval(following.value).split())
    return found


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Of a table. Where it joins the options of parts, those that only some have name these."""
    if model not in PARTS:
        return declared(model)
    found = {}
    for name in model.model_fields:
        having = {
            kind: part.Options for kind, part in sorted(PARTS[model].items()) if name in part.Options.model_fields
        }
        classes = (one for options in having.values() for one in options.__mro__ if issubclass(one, Settings))
        meaning = next((declared(one)[name] for one in classes if name in declared(one)), None)
        if meaning and name not in (LoopSettings.model_fields if issubclass(model, LoopSettings) else ()):
            kinds = ", ".join(f"`{kind}`" for kind in having)
            found[name] = f"{meaning} For {kinds}." if len(having) <= min(4, len(PARTS[model]) - 1) else meaning
    return found


def tables(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    yield prefix, model
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from tables(type(field.default), f"{prefix}{name}.")


def as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} = {entry}" for name, entry in value.items() if entry) or "none"
    return "none" if value is None else json.dumps(value).replace('"', "")


def default(key: str, at_presets: list[RunSettings]) -> str:
    values = []
    for settings in at_presets:
        value: Any = settings
        for name in key.split("."):
            value = getattr(value, name)
        values.append(as_toml(value))
    return values[0] if len(set(values)) == 1 else "; ".join(values)


def allowed(model: type[BaseModel], name: str, key: str) -> str:
    """Its choices, or an upper limit below the general ones."""
    annotation = model.model_fields[name].annotation
    if get_origin(annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(annotation))
    schema = model.model_json_schema()["properties"][name]
    parts = [schema, schema.get("items", {}), *schema.get("anyOf", ())]
    most = limits().get(key) or next((part["maximum"] for part in parts if "maximum" in part), None)
    if most is None:
        return "< 1" if any("exclusiveMaximum" in part for part in parts) else ""
    return f"≤ {most:,.0f}" if most < 1e9 else ""


def shared_table(title: str, base: type[BaseModel], at_presets: list[RunSettings]) -> Iterator[str]:
    """The keys that stand in several tables."""
    prefixes = [prefix for prefix, model in tables(RunSettings) if issubclass(model, base)]
    yield f"\n## {title}\n"
    yield f"These stand in {', '.join(f'`{prefix[:-1]}`' for prefix in prefixes)}. The defaults are the GAN's.\n"
    shown = next(prefix for prefix in prefixes if prefix in ("t2i.", "t2i.generator.optimiser."))
    yield from rows(base, "", shown, at_presets)


def rows(model: type[BaseModel], label: str, prefix: str, at_presets: list[RunSettings]) -> Iterator[str]:
    yield "| Key | Default | Allowed | Meaning |"
    yield "|---|---|---|---|"
    for name, meaning in descriptions(model).items():
        key = prefix + name
        yield f"| `{label}{name}` | {default(key, at_presets)} | {allowed(model, name, key)} | {meaning} |"


def undescribed() -> list[str]:
    shared = {base: descriptions(base).keys() for base in (LoopSettings, OptimiserSettings)}
    described = set()
    for prefix, model in tables(RunSettings):
        inherited = [name for base, names in shared.items() if issubclass(model, base) for name in names]
        described |= {prefix + name for name in (*descriptions(model), *inherited)}
    keys = flattened(RunSettings().model_dump())
    return [key for key in keys if key not in described and key.rpartition(".")[0] not in described]


def page() -> str:
    recipe = load_recipe(DEFAULT_RECIPE)
    at_presets = [parse_settings(recipe.values(preset, photographs=preset != "tiny")) for preset in PRESETS]
    lines = [HEAD.rstrip()]
    for prefix, model in tables(RunSettings):
        if descriptions(model) and not issubclass(model, OptimiserSettings):
            lines += [f"\n## {prefix[:-1] or 'The run'}\n", *rows(model, prefix, prefix, at_presets)]
    lines += shared_table("Every stage", LoopSettings, at_presets)
    lines += shared_table("Every optimiser", OptimiserSettings, at_presets)
    return "\n".join(lines) + "\n"
