"""The files of novel-object captioning: image lists, detections, the class hierarchy and word forms."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.common.text import read_json, read_text
from mirrorlab.corpus.formats.delimited import split_rows
from mirrorlab.corpus.formats.entries import as_text
from mirrorlab.corpus.formats.locate import key_of_image
from mirrorlab.corpus.vocabulary import tokenize

CONVINCING = 20  # so many boxes that all read as corners are corners


@dataclass(frozen=True)
class Listed:
    id: int | str
    file: str
    domain: str | None  # nocaps: in-domain, near-domain or out-domain


@dataclass(frozen=True)
class Detection:
    name: str
    score: float
    box: tuple[float, ...]  # left, top, right, bottom


@contextmanager
def _expecting(path: Path, layout: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not {layout} ({cause}).") from None


def _listed(image: dict[str, Any]) -> Listed:
    key = as_text(image["id"])
    is_number = re.fullmatch("0|[1-9][0-9]*", key)
    return Listed(int(key) if is_number else key, image.get("file_name") or key, image.get("domain"))


def read_image_list(path: Path) -> list[Listed]:
    """The `images` of a COCO or nocaps file."""
    with _expecting(path, "a COCO or nocaps file with a list of images"):
        listed = [_listed(image) for image in read_json(path)["images"]]
        if doubled := [key for key, uses in Counter(one.id for one in listed).items() if uses > 1]:
            raise InputError(f"{path} gives the id {doubled[0]} to more than one image.")
        return listed


def read_detections(path: Path) -> dict[str, list[Detection]]:
    """By `key_of_image`. COCO's boxes give a width and a height; nocaps' are told by giving a second corner."""
    with _expecting(path, "a file of detections in COCO's layout, with images, categories and annotations"):
        content = read_json(path)
        names = {as_text(kind["id"]): kind["name"].strip().lower() for kind in content["categories"]}
        keys = {str(one.id): key_of_image(one.file) for one in map(_listed, content["images"])}
        notes = content["annotations"]
        boxes = [tuple(map(float, note["bbox"])) for note in notes]
        corners = len(boxes) >= CONVINCING and all(right > left and low > top for left, top, right, low in boxes)
        found: dict[str, list[Detection]] = {key: [] for key in keys.values()}
        for note, (left, top, across, down) in zip(notes, boxes, strict=True):
            image = as_text(note["image_id"])
            kind = as_text(note["category_id"])
            score = float(note.get("score", 1))
            if image not in keys or kind not in names:
                raise InputError(f"{path}: a detection has image_id {image} and category_id {kind}; one is not listed.")
            if not math.isfinite(left + top + across + down + score):
                raise InputError(f"{path}: a detection in image {image} has a box or a score that is no number.")
            box = (left, top, across, down) if corners else (left, top, left + across, top + down)
            found[keys[image]].append(Detection(names[kind], score, box))
        return found


def read_class_names(path: Path) -> dict[str, str]:
    """Open Images' class-descriptions CSV: a machine id such as /m/0bt9lr, and its name."""
    text = read_text(path)
    rows = ([cell.strip() for cell in row] for mark in ",;\t" for _, row in split_rows(text, mark))
    pairs = (pair for row in rows if len(row) > 1 for pair in ((row[0], row[1]), (row[1], row[0])))
    names = {key: name.lower() for key, name in pairs if name and re.fullmatch(r"/\w/\w+", key)}
    if not names:
        raise InputError(f"{path} has no rows of a class id and its name, such as /m/0bt9lr,Dog.")
    return names


def read_hierarchy(path: Path, names: Mapping[str, str]) -> dict[str, set[str]]:
    """Each class's more general classes, from Open Images' tree. A class may hang in several places."""
    general: dict[str, set[str]] = {}

    def walk(node: Mapping[str, Any], above: set[str]) -> None:
        name = names.get(label := node["LabelName"].strip(), label).lower()
        general.setdefault(name, set()).update(above)
        for child in node.get("Subcategory") or ():
            walk(child, above | {name})

    with _expecting(path, "a class hierarchy as Open Images publishes it"):
        walk(read_json(path), set())
    if 2 * sum(name.startswith("/m/") for name in general) > len(general):
        raise InputError(
            f"{path} gives its classes by id. Name Open Images' class-descriptions CSV with --class-names."
        )
    return general


def read_word_forms(path: Path) -> dict[str, list[str]]:
    """On each line a word, a tab, and its forms with commas between them."""
    forms: dict[str, list[str]] = {}
    phrases: list[str] = []  # such as "band-aid", which is two words to a captioner
    for number, line in enumerate(read_text(path).split("\n"), 1):
        line = ",".join(line.strip().split("\t")[:2])  # further columns are remarks
        cells = [tokenize(cell) for cell in re.split("[,;|]", line) if cell.strip(' "')]
        if cells and not line.startswith("#"):
            if len(cells) < 2:
                raise InputError(
                    f"{path}, line {number}: expected a word, a tab and its forms, as in 'dog\\tdog,dogs'."
                )
            phrases += [" ".join(words) for words in cells if len(words) > 1]
            if len(cells[0]) == 1:
                forms.setdefault(cells[0][0], []).extend(words[0] for words in cells[1:] if len(words) == 1)
    if not forms:
        raise InputError(f"{path} holds no word with its forms, as in 'dog\\tdog,dogs'.")
    if phrases:
        log.warning("%s: only single words have forms, so %s are left out.", path, some_quoted(dict.fromkeys(phrases)))
    return forms
