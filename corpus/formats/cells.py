"""What one cell holds: an image's name, or captions."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence

from mirrorlab.common import limits
from mirrorlab.corpus.formats.chats import answers_in, since_image, turns_in
from mirrorlab.corpus.formats.locate import without_caption_number
from mirrorlab.corpus.formats.markup import unfenced
from mirrorlab.corpus.formats.names import CAPTION_NAMES, first_named
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.io.sources import ImageSlice
from mirrorlab.corpus.vocabulary import tokenize

Row = Mapping[str, object]

_OPENS_VALUE = re.compile(r"""\s*[\[({]\s*["'{\[]""")
_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+["]"""
_WITHOUT_COMMAS = re.compile(rf"\[(?:\s*+(?:{_STRING}))++\s*\]")


def names_image(value: object) -> bool:
    if isinstance(value, str):
        return is_image_name(without_caption_number(value.strip()).replace("/?d=", "/").split("?")[0])
    if isinstance(value, list):
        return bool(value) and names_image(value[0])
    return isinstance(value, ImageSlice) or (isinstance(value, dict) and names_image(value.get("path")))


def mostly(sample: Sequence[Row], name: str, test: Callable[[object], bool]) -> bool:
    """Whether the test holds for most of a column's filled cells."""
    values = [value for row in sample if (value := row.get(name)) not in (None, "")]
    return 2 * sum(map(test, values)) > len(values)


def first_text(value: object) -> str:
    """A cell's first caption; empty if it holds a number, an image's name or nothing."""
    first = next(iter(captions_in(value)), None)
    return first if isinstance(first, str) and not names_image(first) and any(map(str.isalpha, first)) else ""


def is_sentence(value: object) -> bool:
    text = first_text(value)
    return (" " in text.strip() or not text.isascii()) and sum(map(str.isalpha, tokenize(text[:200]))) >= 2


def captions_in(value: object) -> list[object]:
    """One caption, a list, objects such as {"raw": ...} or a conversation; any of them may be written out as text."""
    if isinstance(value, str):
        value = written_out(value)
    if not isinstance(value, list | dict):
        return [value]
    if turns := turns_in(value):
        return [*answers_in(since_image(turns))[:1]]
    if isinstance(value, dict):
        value = _caption_of(value)  # Hugging Face stores a list of records as one record of lists
    return [_caption_of(item) for item in value] if isinstance(value, list) else [value]


def written_out(text: str) -> object:
    """The list or record that a text spells out, as JSON, Python or NumPy does; else the text itself."""
    if len(text) > 20 * limits.CAPTION_CHARACTERS:
        return text
    spelled = unfenced(text)
    if not _OPENS_VALUE.match(spelled):
        return text
    spelled = spelled.replace("\xa0", " ").strip("\x00").strip()
    if _WITHOUT_COMMAS.fullmatch(spelled):  # Python would join these strings into one
        spelled = f"[{', '.join(re.findall(_STRING, spelled))}]"
    value = _parsed(spelled)
    if isinstance(value, dict) and _caption_of(value) is value and not turns_in(value):
        return text
    return list(value) if isinstance(value, tuple) else value if isinstance(value, list | dict) else text


def _parsed(text: str) -> object:
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _caption_of(item: object) -> object:
    if isinstance(item, dict):
        if name := first_named(list(item), (*CAPTION_NAMES, "assistant")):
            return item[name]
        item = item.get("tokens", item)
    return " ".join(item) if isinstance(item, list) and all(isinstance(word, str) for word in item) else item
