"""Which of a data set's images a result or a generated image means, where a number may be an id or a file name."""

from collections.abc import Mapping, Sequence

from mirrorlab.common.errors import InputError, some_quoted, unknown
from mirrorlab.corpus.formats.detect import read_file
from mirrorlab.corpus.formats.locate import Names, bare_name, before_upload, key_of_image
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.loading.annotations import Annotated
from mirrorlab.corpus.options import ReadOptions

WAYS = {"caption-id": "caption ids", "id": "image ids", "file": "file names"}
"""The values of --pair-by that say what kind of key a name is."""


def keys_of(names: Sequence[str], known: Annotated, pair_by: str | None = None) -> tuple[str, dict[str, list[str]]]:
    """The way in which the names fit, and the keys that fit each. A name that fits none is left out."""
    spellings = [(name, key) for name, keys in known.keys.items() for key in keys]
    ids = Names(spellings + [(key, key) for key in known.images if key not in known.keys])
    files = Names((file, key) for key in known.images for file in file_names(key, known))
    ways: dict[str, dict[str, list[str]]] = {"id": {}, "file": {}}
    for name in names:
        # Spelled as only a file is, a name is no id, whatever number it holds.
        is_file = not pair_by and files.by_path(name) and (is_image_name(name) or not ids.by_path(name))
        indexes = {"file": files} if is_file else {"id": ids, "file": files}
        for way, index in indexes.items():
            keys = [key for key in index.fitting(name) if name == key or not _of_another_split(name, key, known)]
            if keys:
                ways[way][name] = list(dict.fromkeys(keys))
    if pair_by and pair_by not in ways:
        raise unknown("value of --pair-by", pair_by, ways)
    way = pair_by or surest(ways, str(known.path))
    other = ways["file" if way == "id" else "id"]
    if pair_by or all(any(map(is_number, found)) for found in ways.values()):
        return way, ways[way]
    return way, other | ways[way]


def is_number(name: str) -> bool:
    return key_of_image(name).isdecimal()


def surest(ways: Mapping[str, Mapping[str, Sequence[object]]], origin: str) -> str:
    """The way that fits most names. Another that pairs them otherwise is ruled out only if it fits a part of them."""
    best = max(ways, key=lambda way: len(ways[way]))
    for way, found in ways.items():
        clashes = [name for name in found if name in ways[best] and set(found[name]).isdisjoint(ways[best][name])]
        if clashes and not found.keys() < ways[best].keys():
            raise InputError(
                f"Names such as {some_quoted(clashes)} are both {WAYS[best]} and {WAYS[way]} of {origin}, and the two "
                f"give different captions. Choose with --pair-by {best} or --pair-by {way}."
            )
    return best


def check_column(
    names: Sequence[str], fitting: Mapping[str, Sequence[str]], known: Annotated, options: ReadOptions
) -> None:
    """A table that is read by its file names may have a column of ids too, which the names fit no worse."""
    if options.picture_column or len(known.files) != 1 or "picture_column" not in known.files[0].used:
        return
    if not any(is_number(name) and name not in known.keys for name in names):
        return
    for column in ("id", "image_id", "imgid"):
        try:
            entries = read_file(known.files[0].path, options.model_copy(update={"picture_column": column})).entries
        except InputError:
            continue
        by_column = Names((entry.id, entry.captions) for entry in entries)
        theirs = {name: found[0] for name in names if (found := by_column.fitting(name))}
        ours = {name: {text for key in keys for text in known.captions.get(key, ())} for name, keys in fitting.items()}
        if len(theirs) >= len(ours) and any(ours.get(name, set()).isdisjoint(theirs[name]) for name in theirs):
            raise InputError(
                f"Names such as {some_quoted(theirs)} fit the column {column!r} of {known.path}, which was read with "
                f"{known.files[0].taken}. Name the column that they come from, as with "
                f"--set {options.prefix}.picture_column={column}."
            )


def file_names(key: str, known: Annotated) -> list[str]:
    """A name that two splits share is told apart by the split's folder."""
    image = known.images[key]
    if key.partition("/")[0] == known.splits[key] and not split_of_path(image):
        image = f"{known.splits[key]}/{image}"
    return [image, *filter(None, [before_upload(image)])]


def _of_another_split(name: str, key: str, known: Annotated) -> bool:
    """train/1.jpg is not val/1.jpg. Karpathy's test images do lie in val2014/."""
    split = split_of_path(name.replace("\\", "/"))
    if split in (None, known.splits[key]) or split == (folder := split_of_path(known.images[key])):
        return False
    return folder is not None or (split, bare_name(name)) in known.elsewhere
