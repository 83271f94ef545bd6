"""Captions written from CelebA's yes-or-no attributes, for copies that have no others."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from mirrorlab.corpus.formats.entries import Annotations, Entry
from mirrorlab.corpus.io.images import is_image_name

_ADJECTIVES = {name: name for name in ("smiling", "young", "attractive", "chubby", "bald")}
_FEATURES = {
    **{f"{kind}_hair": f"{kind} hair" for kind in ("black", "blond", "brown", "gray", "straight", "wavy")},
    **{
        name: name.replace("_", " ")
        for name in (
            *("bangs", "arched_eyebrows", "bushy_eyebrows", "bags_under_eyes", "narrow_eyes", "big_lips"),
            *("high_cheekbones", "rosy_cheeks", "pale_skin", "sideburns"),
        )
    },
    **{
        name: "a " + name.replace("_", " ")
        for name in ("big_nose", "pointy_nose", "double_chin", "goatee", "mustache", "receding_hairline")
    },
    "oval_face": "an oval face",
    "5_o_clock_shadow": "stubble",
    "mouth_slightly_open": "a slightly open mouth",
}
_WORN = {
    "eyeglasses": "glasses",
    "heavy_makeup": "heavy makeup",
    "wearing_earrings": "earrings",
    "wearing_hat": "a hat",
    "wearing_lipstick": "lipstick",
    "wearing_necklace": "a necklace",
    "wearing_necktie": "a necktie",
}
_KNOWN = {*_ADJECTIVES, *_FEATURES, *_WORN, "male", "no_beard", "blurry"}
_VALUES = {1.0: True, -1.0: False, 0.0: False}


def cells_of(line: str) -> list[str]:
    return re.findall(r'[^\s,;|"]+', line)


def number_in(cell: str) -> float:
    """NaN, if there is none."""
    try:
        return float({"true": "1", "false": "0"}.get(cell.lower(), cell).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def attribute_header(text: str) -> int | None:
    """The line that names CelebA's attributes, if this is such a file."""
    for number, line in enumerate(text[: 2**14].lower().split("\n")[:10]):
        names = cells_of(line)
        known = sum(name in _KNOWN for name in names)
        if known >= 2 and known >= len(names) - 2 and not {"caption", "text"} & set(names):
            return number
    return None


def read_attributes(path: Path, text: str, header: int) -> Annotations:
    found = Annotations("celeba-attributes", path, guessed=True)
    lines = text.split("\n")
    found.taken = "a sentence written from each row's attributes, for the image that the row names"
    columns = cells_of(lines[header].lower())
    names = [name for name in columns if name in _KNOWN]
    for number, line in enumerate(lines[header + 1 :], header + 2):
        if not (cells := cells_of(line)):
            continue
        row = list(zip([""] * (len(cells) - len(columns)) + columns, cells, strict=False))  # the first may be unnamed
        values = [_VALUES.get(number_in(cell)) for column, cell in row if column in _KNOWN]
        others = [cell for column, cell in row if column not in _KNOWN]
        if not 1 <= len(others) <= 2 or len(values) < len(names) or None in values:
            found.problems.append(f"{path}, line {number}: not an image with {len(names)} values of 1 or -1.")
            continue
        name = next(filter(is_image_name, others), others[-1])
        found.entries.append(Entry(name, name, [describe(dict(zip(names, values, strict=True)))]))
    return found


def describe(has: Mapping[str, bool | None]) -> str:
    """One sentence, such as "a smiling young woman with blond hair, wearing earrings"."""
    person = {True: "man", False: "woman", None: "person"}[has.get("male")]
    subject = " ".join([*(word for name, word in _ADJECTIVES.items() if has.get(name)), person])
    features = [words for name, words in _FEATURES.items() if has.get(name)]
    features += ["a beard"] if has.get("no_beard") is False else []
    worn = [words for name, words in _WORN.items() if has.get(name)]
    sentence = f"{'a blurry photo of ' if has.get('blurry') else ''}{'an' if subject[0] == 'a' else 'a'} {subject}"
    return (
        sentence + (f" with {_series(features)}" if features else "") + (f", wearing {_series(worn)}" if worn else "")
    )


def _series(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
