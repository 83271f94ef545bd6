"""How results find their references and their images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from mirrorlab.corpus.errors import InputError, log, some_quoted
from mirrorlab.corpus.formats.locate import Names, bare_name, before_upload, stem_of
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import find_images
from mirrorlab.corpus.loading.annotations import Annotated

Value = TypeVar("Value")
_NUMBERED = re.compile(r"(?:.*/)?(?:coco_[a-z]+\d{4}_)?0*(\d+)(?:\.0)?")


def with_reference_ids(results: Mapping[str, str], references: Annotated) -> dict[str, str]:
    """The results under the references' keys. A result may name an image's id, its file, or its number."""
    keys = _keys_of(list(results), references)
    if lacking := [name for name in results if name not in keys]:
        raise InputError(
            f"{references.path} has no references for {len(lacking)} of the {len(results)} results: "
            f"{some_quoted(lacking)}. Its ids look like {next(iter(references.captions))!r}."
        )
    uses = Counter(keys.values())
    if doubled := [name for name in results if uses[keys[name]] > 1]:
        raise InputError(f"More than one result names the same image: {some_quoted(doubled)}.")
    if bare := [name for name in results if keys[name] not in references.captions]:
        finding = f"{references.path} has no references for {len(bare)} of the {len(results)} results"
        if len(bare) == len(results) or not any(found.flagged for found in references.files):
            raise InputError(f"{finding}: {some_quoted(bare)}.")
        log.warning("%s but flagged ones, so these are not scored: %s.", finding, some_quoted(bare))
    return {keys[name]: caption for name, caption in results.items() if keys[name] in references.captions}


def _keys_of(names: Sequence[str], references: Annotated) -> dict[str, str]:
    """By id first, then by file name, then by likeness to an id. No way is tried after one that fits several."""
    if shared := [name for name in names if len(references.keys.get(name, ())) > 1]:
        raise _fits_several(shared, references.keys[shared[0]], references)
    by_id = {name: references.keys[name][0] for name in names if name in references.keys}
    by_id |= {name: name for name in names if name in references.images and name not in by_id}
    rest = [name for name in names if name not in by_id]
    files = [(file, key) for key in references.images if rest for file in _file_names(key, references)]
    by_file = _look_up(rest, _unambiguous(files))
    namesakes = defaultdict(list)
    for file, key in files:
        namesakes[_number(file) or bare_name(file)].append(key)
    rest = [name for name in rest if name not in by_file]
    fitting = {name: namesakes[_number(name) or bare_name(name)] for name in rest}
    if shared := [name for name in rest if len(fitting[name]) > 1]:
        raise _fits_several(shared, fitting[shared[0]], references)
    by_likeness = _look_up(rest, {name: keys[0] for name, keys in references.keys.items() if len(keys) == 1})
    found = {
        way: {name: key for name, key in keys.items() if name == key or not _of_another_split(name, key, references)}
        for way, keys in (("id", by_id), ("file name", by_file), ("likeness to an id", by_likeness))
    }
    if ways := [_example(way, keys, references) for way, keys in found.items() if keys]:
        log.info("Results are paired with references by %s.", " and by ".join(ways))
    return {name: key for keys in found.values() for name, key in keys.items()}


def _example(way: str, keys: Mapping[str, str], references: Annotated) -> str:
    name, key = next(iter(keys.items()))
    image = references.images[key]
    return way if name == image else f"{way} ({name} is {image})"


def _of_another_split(name: str, key: str, references: Annotated) -> bool:
    """train/1.jpg is not val/1.jpg. Karpathy's test images do lie in val2014/."""
    split = split_of_path(name.replace("\\", "/"))
    folder = split_of_path(references.images[key])
    if split in (None, references.splits[key], folder):
        return False
    return folder is not None or (split, bare_name(name)) in references.elsewhere


def _fits_several(names: Sequence[str], keys: Sequence[str], references: Annotated) -> InputError:
    splits = sorted({references.splits[key] for key in keys})
    images = [references.images[key] for key in keys]
    if len(splits) > 1:
        choices = f"one in each of {', '.join(splits)}. Choose with --split NAME"
    else:
        choices = f"as {some_quoted(images)}. Give more of their paths in the results, or one annotation file"
    return InputError(f"The results for {some_quoted(names)} fit several images of {references.path}, {choices}.")


def _file_names(key: str, references: Annotated) -> list[str]:
    """A name that two splits share is told apart by the split's folder."""
    image = references.images[key]
    if key.partition("/")[0] == references.splits[key] and not split_of_path(image):
        image = f"{references.splits[key]}/{image}"
    return [image, *filter(None, [before_upload(image)])]


def _number(name: str) -> str | None:
    """42 for `42`, `42.0`, `000000000042.jpg` and `val2014/COCO_val2014_000000000042.jpg`."""
    found = _NUMBERED.fullmatch(stem_of(name))
    return found[1] if found else None


def _unambiguous(pairs: Iterable[tuple[str | None, Value]]) -> dict[str, Value]:
    listed = list(pairs)
    uses = Counter(key for key, _ in listed)
    return {key: value for key, value in listed if key and uses[key] == 1}


def _look_up(names: Sequence[str], known: Mapping[str, Value]) -> dict[str, Value]:
    """By the name itself, then without its folders or extension, then by COCO's number; never when two would fit."""
    if not names:
        return {}
    loosely = Names(_unambiguous((stem_of(name), name) for name in known).items())
    by_number = _unambiguous((_number(name), name) for name in known)
    keys = {name: name if name in known else loosely.get(name) or by_number.get(_number(name) or "") for name in names}
    return {name: known[key] for name, key in keys.items() if key is not None}


def images_of(ids: Sequence[str], folder: Path, references: Annotated | None) -> list[Path]:
    """Each id's image in `folder`, by the file name that the references give, or else by the id."""
    present = {path.relative_to(folder).as_posix(): path for path in find_images(folder)}
    spellings = {name: [*(_file_names(name, references) if references else ()), name] for name in ids}
    found = _look_up([spelling for name in ids for spelling in spellings[name]], present)
    paths = [next((found[spelling] for spelling in spellings[name] if spelling in found), None) for name in ids]
    if lacking := [name for name, path in zip(ids, paths, strict=True) if path is None]:
        raise InputError(
            f"{folder} has no single image for {len(lacking)} of {len(ids)} results: {some_quoted(lacking)}."
        )
    return [path for path in paths if path]
