"""`--set data.KEY=VALUE`, for the commands that read data without a run's settings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mirrorlab.common.errors import InputError, log, unknown_setting

if TYPE_CHECKING:
    from mirrorlab.corpus.options import ReadOptions

DataOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="data.KEY=VALUE",
        help="How to read the data, such as data.pictures or data.caption_column. May be repeated.",
        show_default=False,
    ),
]


def assigned(assignments: Sequence[str] | None, prefix: str = "data") -> dict[str, str]:
    """The values of KEY=VALUE assignments. Keys lose `prefix`, and keep any other."""
    values: dict[str, str] = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set needs KEY=VALUE, not {assignment!r}.")
        field = key.strip().removeprefix(f"{prefix}.")
        if values.get(field, value) != value:
            log.warning("%s is set twice; %r is used, and %r is not.", key.strip(), value, values[field])
        values[field] = value
    return values


def read_options(assignments: Sequence[str] | None, prefix: str = "data") -> "ReadOptions":
    """The options that `prefix.KEY=VALUE` assignments give, for data, results or training. Any other key is refused."""
    from pydantic import ValidationError

    from mirrorlab.corpus.options import ReadOptions, ResultOptions, TrainingOptions

    kind = {kind.prefix: kind for kind in (ReadOptions, ResultOptions, TrainingOptions)}[prefix]
    values = assigned(assignments, prefix)
    for key in values.keys() - ReadOptions.model_fields.keys():
        known = [f"{prefix}.{name}" for name in ReadOptions.model_fields]
        raise unknown_setting(key if "." in key else f"{prefix}.{key}", known)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{prefix}.{first['loc'][0]}: {first['msg']}.") from None
