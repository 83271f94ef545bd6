"""One caption file for each picture: beside it, or in a folder of their own, as with CUB and Oxford-102."""

import re
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.corpus import limits
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.formats.columns import caption_columns, captions_in
from mirrorlab.corpus.formats.entries import Annotations, Entry
from mirrorlab.corpus.locating import PictureIndex, Tree, stem_of
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.textfiles import decode_text, parse_json, read_bytes

CAPTION_SUFFIXES = (".txt", ".caption", ".text", ".json")
_TEXT_FOLDER = re.compile(r"(?:^|/)(?:texts?|txts?|text_c10|captions?|celeba-caption|descriptions?)/", re.I)
_CLASS = re.compile(r"class_\d+|\d{3}\.\w.*")
_NOT_CAPTIONS = re.compile(r"(?:^|/)(?:labels|word_c10|parts|attributes)/", re.I)  # YOLO's boxes, and CUB's extras


def find_caption_files(tree: Tree, index: PictureIndex) -> list[str]:
    """The files named after a picture; without any pictures, those in a folder such as text/."""
    named: dict[str, str] = {}
    for suffix in CAPTION_SUFFIXES:
        for name in tree.files:
            if name.lower().endswith(suffix) and not _NOT_CAPTIONS.search(name):
                key = name[: -len(suffix)]
                if index.has_stem(key) or (not index and _TEXT_FOLDER.search(f"{tree.root.name}/{name}")):
                    named.setdefault(stem_of(key), name)
    return sorted(named.values())


def read_caption_files(tree: Tree, names: Sequence[str], options: ReadOptions) -> Annotations:
    found = Annotations("text-files", tree.root)
    for name in names:
        key = name.rpartition(".")[0]
        folder = key.split("/")[-2] if "/" in key else ""
        inner = _TEXT_FOLDER.split(key)[-1]
        entry = Entry(inner, key, label=folder if _CLASS.fullmatch(folder) else None)
        try:
            data = read_bytes(tree.root / name, limits.CAPTION_FILE_BYTES)
        except InputError as error:
            found.problems.append(str(error))
            continue
        add_caption_file(found, entry, data, str(tree.root / name), options)
        found.entries.append(entry)
    return found


def add_caption_file(found: Annotations, entry: Entry, data: bytes, name: str, options: ReadOptions) -> None:
    """A caption a line, or a JSON object with a usual field."""
    try:
        if len(data) > limits.CAPTION_FILE_BYTES:
            raise InputError(f"{name} is larger than the limit of {limits.CAPTION_FILE_BYTES:,} bytes.")
        text, guessed = decode_text(data, name, options.encoding)
        if guessed:
            found.encodings.add(guessed)
        if not name.lower().endswith(".json"):
            found.add_captions(entry, text.split("\n"))
        elif isinstance(value := parse_json(text, name), dict):
            for field in caption_columns(Path(name), list(value), options):
                found.add_captions(entry, captions_in(value[field]))
        else:
            found.add_captions(entry, captions_in(value))
    except InputError as error:
        found.problems.append(str(error))
