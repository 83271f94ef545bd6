"""Which column holds what."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.corpus.formats.caption_columns import CaptionColumns, asked_column, choose_captions, listed
from mirrorlab.corpus.formats.cells import Row, mostly, names_image
from mirrorlab.corpus.formats.entries import Ambiguous, NotCaptions
from mirrorlab.corpus.formats.names import IMAGE_NAMES, first_named, fold, names_prediction, names_text
from mirrorlab.corpus.io.sources import ImageSlice
from mirrorlab.corpus.options import ReadOptions

_SPLIT_NAMES = ("split", "subset", "partition", "set")
_LABEL_NAMES = ("label", "class", "classname", "classid", "category")
_STYLE_NAMES = ("style", "sentiment", "personality")
SAMPLE_ROWS = 50


@dataclass(frozen=True)
class Columns:
    image: str
    captions: CaptionColumns
    split: str | None = None
    label: str | None = None
    style: str | None = None


def header_score(cells: Sequence[object], options: ReadOptions) -> int:
    """How many of the image and the caption column these cells name: 0, 1 or 2."""
    names = {fold(cell) for cell in cells}
    image = not names.isdisjoint([fold(options.picture_column)] if options.picture_column else IMAGE_NAMES)
    if options.caption_column:
        return image + (not names.isdisjoint(map(fold, [options.caption_column, *options.caption_column.split(",")])))
    predicted = image and any(names_prediction(cell) for cell in cells if isinstance(cell, str) and len(cell) < 24)
    return image + (predicted or any(map(names_text, names)))


def find_columns(path: Path, sample: Sequence[Row], options: ReadOptions) -> Columns:
    """Choose by the options, then by the usual names, then by what the first rows hold."""
    names = list(dict.fromkeys(name for row in sample for name in row))
    image = asked_column(path, names, options.picture_column) or _image_column(path, names, sample, options)
    others = [name for name in names if name != image]
    captions = choose_captions(path, others, sample, options)
    if not captions.names:
        raise NotCaptions(_no_column(path, names, "the captions", f"{options.prefix}.caption_column"))
    spare = [name for name in others if name not in captions.names]
    split = asked_column(path, names, options.split_column) or first_named(spare, _SPLIT_NAMES[:1])
    if split is None and (other := first_named(spare, _SPLIT_NAMES)):
        split = other if any(fold(row.get(other)).startswith(("train", "val", "test")) for row in sample) else None
    label = asked_column(path, names, options.label_column) or first_named(spare, _LABEL_NAMES)
    style = asked_column(path, names, options.style_column) or first_named(spare, _STYLE_NAMES)
    return Columns(image, captions, split, label, style)


def _image_column(path: Path, names: Sequence[str], sample: Sequence[Row], options: ReadOptions) -> str:
    if held := [name for name in names if any(isinstance(row.get(name), ImageSlice) for row in sample)]:
        return first_named(held, IMAGE_NAMES) or held[0]
    files = [name for name in names if mostly(sample, name, names_image)]
    local = [name for name in files if not mostly(sample, name, _on_the_web)]
    if found := first_named(local or names, IMAGE_NAMES):
        return found
    if len(local or files) == 1:
        return (local or files)[0]
    refusal = Ambiguous if files else NotCaptions
    raise refusal(_no_column(path, names, "the images", f"{options.prefix}.picture_column"))


def _on_the_web(value: object) -> bool:
    """Downloaded images are usually named by their row's id, while a bucket's keep their names."""
    return any(scheme in str(value) for scheme in ("http://", "https://"))


def _no_column(path: Path, names: Sequence[str], what: str, setting: str) -> str:
    return (
        f"Cannot tell which column of {path} holds {what}; name it with --set {setting}=NAME. "
        f"Its columns are: {listed(names)}."
    )
