"""Reading `--given`, and holding it against what the model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.extras.parse import parse_extras
from mirrorlab.corpus.extras.types import NEEDS, NONE, Extras
from mirrorlab.corpus.io.text import read_json

Written = Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | PathLike[str]
"""One JSON object, a list of them, or a file that holds either."""


def read_given(given: Written | None, need: str | None) -> list[Extras]:
    if given is None:
        return []
    if not (taken := ("captions",) if need == "captions" else NEEDS[need].fields if need else ()):
        raise InputError("This model takes no extra input. Drop --given.")
    path = Path(given) if isinstance(given, str | PathLike) else None
    value, where, folder = (read_json(path), str(path), path.parent) if path else (given, "`given`", Path())
    if isinstance(value, list | tuple) and value:
        listed = [parse_extras(one, f"item {number} of {where}", folder) for number, one in enumerate(value, 1)]
    else:
        listed = [parse_extras(value, where, folder)]
    for name in (field.name for field in fields(Extras) if field.name not in taken):
        if any(getattr(extras, name) for extras in listed):
            assert need is not None
            raise InputError(f"This model takes {NEEDS[need].what}, and would ignore the {name} in {where}.")
    return listed


def for_each(given: Sequence[Extras], count: int, things: str) -> list[Extras]:
    if len(given) > 1 and len(given) != count:
        raise InputError(
            f"There are {len(given)} extra inputs for {count} {things}. Give one for all, or one for each."
        )
    return list(given) if len(given) > 1 else [given[0] if given else NONE] * count


def to_draw(texts: Sequence[str], given: Sequence[Extras], need: str | None) -> list[tuple[str, Extras, int]]:
    """Each image's caption, extras and noise's number. A story becomes its frames, which share their noise."""
    if need == "story":
        if texts and given:
            raise InputError("Give a story's sentences either as texts or with --given, not both.")
        stories = enumerate(given or [Extras(story=tuple(texts))])
        return [(text, replace(one, frame=at), n) for n, one in stories for at, text in enumerate(one.story)]
    if not texts:  # a layout, a graph or several captions can speak for themselves
        said = [" and ".join(one.captions[:1] or (region.label for region in one.objects)) for one in given]
        if need in ("place", "dialog") or not all(said):
            return []
        texts = said
        given = [replace(one, captions=one.captions[1:]) for one in given]
    return [*zip(texts, for_each(given, len(texts), "texts"), range(len(texts)), strict=True)]
