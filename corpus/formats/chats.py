"""Conversations about an image, as LLaVA, ShareGPT and chat APIs write them. The first answer to it is the caption."""

import re
from typing import Any

_SPEAKER = ("from", "role")
_SPEECH = ("value", "content")
_ANSWERERS = ("gpt", "assistant", "model", "bot", "chatgpt")
_PLACEHOLDER = re.compile(r"</?image>")
_INLINE_IMAGE = re.compile(r"<img>([^<]+)</img>")  # Qwen-VL
_SHOWN = re.compile(r"<\|?(?:image|img)[\w-]*\|?>", re.IGNORECASE)


def turns_in(value: object) -> list[dict[str, Any]]:
    """Empty unless this is a conversation: a list of turns or, as Hugging Face stores one, a record of lists."""
    if isinstance(value, dict) and _is_turn(value) and all(isinstance(cells, list) for cells in value.values()):
        value = [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=False)]
    return value if isinstance(value, list) and all(map(_is_turn, value)) else []


def answers_in(turns: list[dict[str, Any]]) -> list[str]:
    return [without_placeholder(_text_of(turn)) for turn in turns if _is_answer(turn)]


def since_image(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The turns with text, from the one that shows the image; from the first, if none says where it is shown."""
    start = next((at for at, turn in enumerate(turns) if _shows_image(turn) and not _is_answer(turn)), 0)
    return [turn for turn in turns[start:] if _text_of(turn).strip()]


def images_in(turns: list[dict[str, Any]]) -> list[str]:
    """Those that the turns themselves name."""
    named = []
    for turn in turns:
        named += _INLINE_IMAGE.findall(_text_of(turn))
        for part in _parts_of(turn):
            image = _field(part, ("image", "image_url", "url", "path"))
            named.append(image.get("url") if isinstance(image, dict) else image)
    return [name for name in named if isinstance(name, str) and not name.startswith("data:")]


def without_placeholder(text: str) -> str:
    return _PLACEHOLDER.sub(" ", text).strip()


def _is_turn(item: object) -> bool:
    return isinstance(item, dict) and not item.keys().isdisjoint(_SPEAKER) and not item.keys().isdisjoint(_SPEECH)


def _is_answer(turn: dict[str, Any]) -> bool:
    return str(_field(turn, _SPEAKER)).lower() in _ANSWERERS


def _shows_image(turn: dict[str, Any]) -> bool:
    as_part = any("image" in str(part.get("type")) or part.get("image") for part in _parts_of(turn))
    return as_part or bool(turn.get("images") or _SHOWN.search(_text_of(turn)))


def _field(record: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def _parts_of(turn: dict[str, Any]) -> list[dict[str, Any]]:
    speech = _field(turn, _SPEECH)
    parts = speech if isinstance(speech, list) else [speech]
    return [part if isinstance(part, dict) else {"text": part} for part in parts]


def _text_of(turn: dict[str, Any]) -> str:
    return " ".join(part["text"] for part in _parts_of(turn) if isinstance(part.get("text"), str))
