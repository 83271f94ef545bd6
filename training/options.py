"""A part's own settings are the keyword-only arguments of its constructor, or of its function."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from pydantic import ConfigDict, JsonValue, TypeAdapter, ValidationError

from mirrorlab.common.errors import InputError, unknown

Result = TypeVar("Result")
PartOptions = dict[str, dict[str, JsonValue]]
"""By the part's name, and then by the argument's."""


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
