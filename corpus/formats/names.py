"""What columns are usually called. Names are compared folded."""

import re
from collections.abc import Sequence

from mirrorlab.corpus.formats.entries import as_text

# The most telling first.
IMAGE_NAMES = (
    *("filename", "filepath", "file"),
    *(
        kind + part
        for part in ("filename", "name", "path", "file", "", "s", "id")
        for kind in ("image", "img", "picture", "photo", "pic")
    ),
    *("path", "fname", "jpg", "png", "图片", "图像", "文件名", "画像", "bild", "datei", "imagen", "fichier"),
    *("id", "key", "name", "imageurl", "url", "questionid"),
)
CAPTION_NAMES = (
    *("caption", "imagecaption", "overallcaption", "text", "sentence", "description", "comment", "prompt"),
    *("reference", "raw", "txt", "alttext", "alt", "desc", "描述", "文本", "说明", "キャプション"),
    *("beschreibung", "descripción", "légende", "captionstr"),
)
QUESTION_NAMES = ("question", "instruction", "query", "system", "systemprompt", "userprompt", "negativeprompt")
CHAT_NAMES = ("conversations", "conversation", "messages")
ANSWER_NAMES = ("response", "answer", "output", "completion", "assistant", "modeloutput", "modelresponse", *CHAT_NAMES)
TAG_NAMES = ("tags", "keywords", "tagstring")

_PREDICTION = re.compile(r"pred(?:s|ict\w*)?|generat(?:ed|ions?)|gen|hyps?|hypothes[ie]s|candidates?")
_REFERENCE = re.compile(
    r"(?:ref|reference|gt|target|label)s?|gold|true|(?:ground)?truth|actual|original|human|expected"
)


def fold(name: object) -> str:
    """ "File Name", "file_name" and "fileName" are one name."""
    return re.sub(r"[\W_]+", "", as_text(name).casefold())


def kind_of(name: object) -> str:
    """ "captions" and "Caption 2" are of the kind "caption"."""
    return re.sub(r"s?\d*$", "", fold(name)[:60], count=1)


def first_named(names: Sequence[str], usual: Sequence[str]) -> str | None:
    folded = {fold(name): name for name in reversed(names)}
    return next((folded[name] for name in usual if name in folded), None)


def names_text(name: object) -> bool:
    """Whether a column of this name may hold the captions."""
    return kind_of(name) in CAPTION_NAMES or fold(name) in (*ANSWER_NAMES, *TAG_NAMES)


def names_prediction(name: str) -> bool:
    return any(map(_PREDICTION.fullmatch, _words(name)))


def names_reference(name: str) -> bool:
    return any(map(_REFERENCE.fullmatch, _words(name)))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
