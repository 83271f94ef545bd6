"""Extras as users write them in JSON: for `--given`, and for their own data in `extras.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.corpus.extras.types import Corners, Extras, Region
from mirrorlab.corpus.io.sources import ImageFile
from mirrorlab.corpus.vocabulary import has_words


def _ordered(box: Corners) -> Corners:
    if box[0] >= box[2] or box[1] >= box[3]:
        raise ValueError("a box is left, top, right and bottom, with right beyond left and bottom beyond top")
    return box


def _share(length: float) -> float:
    if not 0 <= length <= 1:
        raise ValueError("lengths are shares of the image's side, from 0 to 1, not pixels")
    return length


def _worded(text: str) -> str:
    if not has_words(text):
        raise ValueError("it has no words")
    return " ".join(text.split())


Share = Annotated[float, AfterValidator(_share)]
Box = Annotated[tuple[Share, Share, Share, Share], AfterValidator(_ordered)]
Words = Annotated[str, AfterValidator(_worded)]


class _Written(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Region(_Written):
    label: Words
    box: Box | None = None
    mask: Annotated[tuple[tuple[Share, Share], ...], Field(min_length=3)] | None = None

    def made(self) -> Region:
        if self.mask is None:
            return Region(self.label, self.box)
        across, down = zip(*self.mask, strict=True)
        return Region(self.label, self.box or _ordered((min(across), min(down), max(across), max(down))), (self.mask,))


class _Extras(_Written):
    box: Box | None = None
    keypoints: dict[str, tuple[Share, Share]] = {}
    objects: tuple[_Region, ...] = ()
    relations: tuple[tuple[NonNegativeInt, Words, NonNegativeInt], ...] = ()
    dialog: tuple[tuple[Words, Words], ...] = ()
    captions: tuple[Words, ...] = ()
    story: tuple[Words, ...] = ()
    frame: NonNegativeInt = 0
    regions: tuple[_Region, ...] = ()
    style: Words | None = None
    after: str | None = None


def _validated(value: Mapping[str, Any], where: str) -> _Extras:
    try:
        return _Extras.model_validate({name: entry for name, entry in value.items() if entry is not None})
    except ValidationError as errors:
        error = errors.errors()[0]
        if error["type"] == "extra_forbidden":
            known = _Extras if len(error["loc"]) == 1 else _Region
            raise unknown(f"key in {where}:", str(error["loc"][-1]), known.model_fields) from None
        place = ".".join(map(str, error["loc"]))
        cause = error["msg"].removeprefix("Value error, ")
        raise InputError(f"In {where}, {place} is wrong: {cause[0].lower()}{cause[1:]}.") from None


def parse_extras(value: object, where: str, folder: Path = Path()) -> Extras:
    """`where` is for messages. A relative path starts at `folder`."""
    if not isinstance(value, Mapping):
        raise InputError(f'{where} must be a JSON object, such as {{"box": [0.1, 0.1, 0.5, 0.5]}}.')
    written = _validated(value, where)
    try:
        objects, regions = ([entry.made() for entry in listed] for listed in (written.objects, written.regions))
    except ValueError:
        raise InputError(f"In {where}, a mask has no width or no height.") from None
    for number in (number for relation in written.relations for number in (relation[0], relation[2])):
        if number >= len(objects):
            raise InputError(f"In {where}, a relation names object {number}, but there are {len(objects)}, from 0 on.")
    if written.frame >= max(len(written.story), 1):
        raise InputError(f"In {where}, frame is {written.frame}, but the story has {len(written.story)}, from 0 on.")
    return Extras(
        objects=tuple(objects) if written.box is None else (*objects, Region("object", written.box)),
        relations=written.relations,
        keypoints=tuple((name, *point) for name, point in written.keypoints.items()),
        dialog=written.dialog,
        captions=written.captions,
        story=written.story,
        frame=written.frame,
        regions=tuple(regions),
        styles=() if written.style is None else (written.style.casefold(),),
        after=None if written.after is None else ImageFile(folder / written.after.replace("\\", "/")),
    )
