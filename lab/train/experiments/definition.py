"""An experiment's TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from mirrorlab.common import counts
from mirrorlab.common.errors import InputError, unknown
from mirrorlab.common.text import read_toml
from mirrorlab.eval.comparison.escaping import one_line
from mirrorlab.eval.metric import find
from mirrorlab.evaluation.cycles.options import CycleOptions
from mirrorlab.evaluation.selection import select_metrics
from mirrorlab.runs.recipes import nested
from mirrorlab.runs.settings import flattened
from mirrorlab.train.experiments import grid
from mirrorlab.training.settings import PositiveFactor, Settings

STAGES = ("encoders", "caption", "scst", "discriminative", "prior", "sketch", "t2i")
Seed = Annotated[int, Field(ge=0, le=2**64 - 1)]


class Variant(Settings):
    recipe: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    start_from: str | None = None
    encoders: str | None = None


class Helper(Settings):
    """A captioner that serves every variant: a finished `run`, or else one that is trained once."""

    recipe: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    run: str | None = None
    steps: PositiveInt | None = None  # of each of its stages, in place of the experiment's


class Definition(Settings):
    question: str = ""
    data: str | None = None
    recipe: str | None = None
    preset: str | None = None
    start_from: str | None = None  # for each variant that names neither this nor `encoders`
    encoders: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    steps: dict[str, PositiveInt]
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0, 1, 2)
    seeds_vary: Literal["all", "gan"] = "all"
    baseline: str | None = None  # by default the first variant
    metrics: tuple[str, ...] | None = None  # in place of those of a run's report
    score: str | None = None  # the one by which the question is answered
    effect: PositiveFactor | None = None  # the smallest difference in it that matters
    variants: dict[str, Variant] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    judge: Helper = Helper()
    redescriber: Helper | None = None
    cycles: CycleOptions = CycleOptions()

    @property
    def baseline_name(self) -> str:
        return next(iter(self.variants)) if self.baseline is None else self.baseline


TABLES: Mapping[str, type[BaseModel]] = {
    "variants": Variant,
    "judge": Helper,
    "redescriber": Helper,
    "cycles": CycleOptions,
}


def _mistake(path: Path, errors: ValidationError) -> InputError:
    error = min(errors.errors(), key=lambda one: one["type"] != "extra_forbidden")  # a misspelt key is also missing
    *tables, last = map(str, error["loc"])
    name = ".".join([*tables, last])
    if error["type"] == "extra_forbidden":
        known = (TABLES[tables[0]] if tables else Definition).model_fields
        where = f"[{'.'.join(tables)}] of " if tables else ""
        return InputError(f"{unknown(f'key in {where}{path}:', last, known)} A run's settings go under `settings`.")
    if error["type"] == "missing":
        return InputError(f"{path} must give `{name}`.")
    if name == "steps":
        return InputError(f"In {path}, steps must be a whole number without quotes, or a table of them by stage.")
    return InputError(f"In {path}, {name} cannot be {error['input']!r}: {error['msg'].lower()}.")


def _with_grid(definition: Definition, path: Path) -> Definition:
    """Each of the file's variants, if it has any, at each combination of the grid's values."""
    if not (definition.variants or definition.grid):
        raise InputError(f"{path} must give `variants` or a `grid`.")
    axes = grid.axes_of(definition.grid)
    named = definition.variants or {"": Variant()}
    if (runs := len(named) * grid.size_of(axes) * len(definition.seeds)) > counts.RUNS:
        raise InputError(f"The variants and seeds of {path} make {runs:,} runs; the limit is {counts.RUNS:,}.")
    if not axes:
        return definition
    variants = {}
    for name, variant in named.items():
        own = flattened(nested(variant.settings))
        for key in sorted(own.keys() & axes.keys()):
            raise InputError(f"In {path}, both the grid and the variant {name!r} give {key}.")
        for cell, settings in grid.cells(axes):
            variants[f"{name}, {cell}" if name else cell] = variant.model_copy(update={"settings": own | settings})
    return definition.model_copy(update={"variants": variants})


def _check(definition: Definition, path: Path) -> None:
    for stage in sorted(definition.steps.keys() - STAGES):
        raise unknown(f"stage in the steps of {path}:", stage, STAGES)
    if definition.baseline_name not in definition.variants:
        raise unknown("baseline", definition.baseline_name, definition.variants)
    if len(set(definition.seeds)) < len(definition.seeds):
        raise InputError(f"{path} lists a seed twice, which would make its intervals too narrow.")
    if not all(map(one_line, definition.variants)):
        raise InputError(f"A variant in {path} has an empty name.")
    for role, helper in (("judge", definition.judge), ("redescriber", definition.redescriber)):
        if helper and helper.run and (helper.recipe or helper.settings or helper.steps):
            raise InputError(f"[{role}] in {path} names a finished run, so it takes no recipe, settings or steps.")
    definition.cycles.check()
    if definition.metrics is not None:
        select_metrics(definition.metrics)
    if definition.score is not None and find(definition.score) is None:
        raise InputError(f"The score {definition.score!r} of {path} is not known. Name one such as r_precision_dinov2.")
    if definition.effect and definition.score is None:
        raise InputError(f"{path} gives an `effect`, and so must name the `score` that it is of.")


def read_definition(path: Path) -> Definition:
    table = read_toml(path)
    if type(table.get("steps")) is int:
        table["steps"] = dict.fromkeys(STAGES, table["steps"])
    try:
        definition = Definition.model_validate(table)
    except ValidationError as errors:
        raise _mistake(path, errors) from None
    definition = _with_grid(definition, path)
    _check(definition, path)
    return definition
