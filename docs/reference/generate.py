"""Writes the reference pages from the code: python docs/reference/generate.py"""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

import mirrorlab
from mirrorlab.caption.models import CAPTIONERS, CaptionSettings
from mirrorlab.runs.recipes import DEFAULT_RECIPE, load_recipe
from mirrorlab.runs.settings import RunSettings, flattened, limits, parse_settings
from mirrorlab.shared_encoders.image import BACKBONES, BackboneSettings
from mirrorlab.shared_encoders.text import TEXT_ENCODERS, TextSettings
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.t2i.models import DiscriminatorSettings, GeneratorSettings
from mirrorlab.training.settings import LoopSettings, OptimiserSettings, Settings

HERE = Path(__file__).parent
PRESETS = ("tiny", "laptop", "paper")
PARTS: dict[type[BaseModel], Mapping[str, Any]] = {
    TextSettings: TEXT_ENCODERS,
    BackboneSettings: BACKBONES,
    CaptionSettings: CAPTIONERS,
    GeneratorSettings: GENERATORS,
    DiscriminatorSettings: DISCRIMINATORS,
}
NOTE = "<!-- Written by generate.py from the code. Edit the docstrings there. -->"

SETTINGS_HEAD = f"""# Settings

{NOTE}

Change one with `--set KEY=VALUE`, in a [recipe file](../guides/gan-recipes.md#your-own-recipe), or with \
`run(settings={{...}})`. [Training](../guides/training.md#which-setting-wins) says which value wins.

The defaults are those of `{DEFAULT_RECIPE}`. Three values are for {", ".join(f"`{name}`" for name in PRESETS)}. \
`mirrorlab recipes NAME --preset NAME` prints any other recipe's, and leaves out the keys that it does not read.

Where no other limit is given, a count may be 10⁹, a seed ±2⁶⁴ and a factor 10³⁸. Within the limits, a network is \
still refused if its weights and optimiser state exceed the device's memory.
"""

PYTHON_HEAD = f"""# Python

{NOTE}

```python
import mirrorlab

folder = mirrorlab.run("my-folder", "runs/mine", minutes=30, settings={{"t2i.batch": 32}})
model = mirrorlab.load(folder)
model.generate("a yellow flower with long petals", seed=1).save("flower.png")
print(model.caption(["flower.png", "photo.jpg"]))
```

The names on this page, the commands and the stored formats keep working from one release to the next. Every \
submodule is internal. Defaults may improve; a stored run keeps its own settings.

Warnings and notices go to the logger `mirrorlab`. Importing the package loads no torch and changes nothing in the \
process, and training leaves torch's random state as it found it. `mirrorlab.__version__` is the release.
"""
PYTHON_SECTIONS = {
    "Training and using a run": "run Validation load Model CaptionText Round caption_files evaluate experiment "
    "InputError",
    "Your own parts": "register_generator Generator Generated register_discriminator Discriminator Head "
    "register_captioner RecurrentCaptioner State register_refiner register_loss register_metric",
    "Caption scores": "Score score_captions score_references score_each compare_captions document_frequencies "
    "perplexity",
    "Image scores": "score_images load_network extract frechet_distance inception_score kernel_distance "
    "precision_recall r_precision vs_similarity",
}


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


def settings_page() -> str:
    recipe = load_recipe(DEFAULT_RECIPE)
    at_presets = [parse_settings(recipe.values(preset, photographs=preset != "tiny")) for preset in PRESETS]
    lines = [SETTINGS_HEAD.rstrip()]
    for prefix, model in tables(RunSettings):
        if descriptions(model) and not issubclass(model, OptimiserSettings):
            lines += [f"\n## {prefix[:-1] or 'The run'}\n", *rows(model, prefix, prefix, at_presets)]
    lines += shared_table("Every stage", LoopSettings, at_presets)
    lines += shared_table("Every optimiser", OptimiserSettings, at_presets)
    return "\n".join(lines) + "\n"


def signature(function: Any) -> str:
    """With defaults, and without the annotations, which name internal types."""
    whole = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in whole.parameters.values() if one.name != "self"]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def entry(name: str, thing: Any) -> Iterator[str]:
    given = mirrorlab.Model, mirrorlab.CaptionText, mirrorlab.InputError, mirrorlab.Head
    never_constructed = thing in given or isinstance(thing, property)
    yield f"\n**`{name}{'' if never_constructed else signature(thing)}`**\n"
    yield "\n\n".join(" ".join(paragraph.split()) for paragraph in inspect.cleandoc(thing.__doc__).split("\n\n"))
    if thing is mirrorlab.Model:
        for member, method in (item for base in thing.__mro__[:-1] for item in vars(base).items()):
            if not member.startswith("_"):
                yield from entry(f"{name}.{member}", method)


def python_page() -> str:
    lines = [PYTHON_HEAD.rstrip()]
    for title, names in PYTHON_SECTIONS.items():
        lines.append(f"\n## {title}")
        for name in names.split():
            lines += entry(name, getattr(mirrorlab, name))
    return "\n".join(lines) + "\n"


PAGES = {"settings.md": settings_page, "python.md": python_page}

if __name__ == "__main__":
    for file_name, page in PAGES.items():
        (HERE / file_name).write_text(page(), encoding="utf-8", newline="\n")
