"""A part's own settings.

A built-in part declares them in its class `Options`. The table of a recipe, such as `t2i.generator`, has the options of
all parts of its kind side by side. A user's part takes keyword-only arguments, from that table's `options`.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter, ValidationError

from mirrorlab.common.errors import InputError, unknown

Result = TypeVar("Result")
PartOptions = dict[str, dict[str, JsonValue]]
"""By the part's name, and then by the argument's."""


@dataclass(frozen=True)
class OnlyIf:
    """Annotates an option that has an effect only while this `holds` of its table."""

    holds: Callable[[Any], object]
    otherwise: str = ""  # the reason for a warning


Ignored = Annotated[Result, OnlyIf(lambda table: False)]
"""An inherited option that a part does not have."""


def all_options(parts: Iterable[Any]) -> Any:
    """A class that has the `Options` of all these parts."""
    classes = dict.fromkeys(part.Options for part in parts)
    fullest = [one for one in classes if not any(one in other.__mro__[1:] for other in classes)]
    return type("AllOptions", tuple(fullest), {"__module__": __name__})


def without_effect(part: Any, table: BaseModel, lacks: str) -> Iterator[tuple[str, str]]:
    """The table's keys that do nothing for this part, each with the reason. That is `lacks` for another part's."""
    for name in type(table).model_fields:
        if name not in part.Options.model_fields:
            yield name, lacks
            continue
        for mark in part.Options.model_fields[name].metadata:
            if isinstance(mark, OnlyIf) and not mark.holds(table):
                yield name, mark.otherwise or lacks


def with_options(part: Callable[..., Result], name: str, options: PartOptions, where: str) -> partial[Result]:
    return partial(part, **options_for(part, name, options, where))


def options_for(part: Callable[..., Any], name: str, options: PartOptions, where: str) -> dict[str, Any]:
    """Its arguments from the table `where`.options, each converted to the type that it declares."""
    given = options.get(name, {})
    parameters = inspect.signature(part, eval_str=bool(given)).parameters.values()
    declared = {one.name: one for one in parameters if one.kind is one.KEYWORD_ONLY}
    table = f"{where}.options.{name}"
    for key in sorted(given.keys() - declared.keys()):
        if not declared:
            raise InputError(f"{table}.{key} is set, but {name!r} has no keyword-only arguments.")
        raise unknown(f"setting in {table}:", key, declared)
    for key, parameter in declared.items():
        if parameter.default is parameter.empty and key not in given:
            raise InputError(f"{table}.{key} must be set, since that argument has no default.")
    return _converted(given, declared, table)


def _converted(given: Mapping[str, Any], declared: Mapping[str, inspect.Parameter], table: str) -> dict[str, Any]:
    values = {}
    for key, value in given.items():
        kind = declared[key].annotation
        adapter: TypeAdapter[Any] = TypeAdapter(
            Any if kind is inspect.Parameter.empty else kind, config=ConfigDict(allow_inf_nan=False)
        )
        try:
            values[key] = adapter.validate_python(value)
        except ValidationError as errors:
            cause = errors.errors()[0]["msg"].lower()
            raise InputError(f"The setting {table}.{key} cannot be {value!r}: {cause}.") from None
    return values
