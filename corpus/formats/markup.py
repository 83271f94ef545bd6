"""What programs leave in captions: decoder markers, a model's reasoning, tags, sampler settings and bits of JSON."""

import html
import re
from collections.abc import Callable

# Nearly every caption has none of these, and is looked at no further.
_SUSPECT = re.compile(r"""[<\[\]{&`(_]|seq|SEQ|eos|EOS|Steps:|prompt:|ASSISTANT:| --|b['"]""")

_THOUGHT = r"think|thinking|thought|reasoning"
_REASONING = re.compile(rf"<({_THOUGHT})>(?:(?!<\1>).)*?</\1>", re.IGNORECASE | re.DOTALL)
_END_OF_REASONING = re.compile(rf"</(?:{_THOUGHT})>", re.IGNORECASE)  # some chat templates hold the opening tag
_ANSWER_BEGINS = re.compile(
    r"\A(?:(?>.*?\bUSER:).*|\s*)ASSISTANT:|\[/INST\]|<\|im_start\|>assistant\b|<start_of_turn>model\b|<\|assistant\|>"
    r"|assistant<\|end_header_id\|>",
    re.DOTALL,
)

_WORDS = r"start|end|[bse]os|eoc|pad|cls|sep|startseq|endseq"
_NAMES = f"{_WORDS}|{_WORDS.upper()}"  # "[Start]" is a button
_MARKERS = re.compile(
    rf"(<(?:{_NAMES}|/?[sS]|image|(?:start|end)_of_\w+|(?:\w+_)?CAPTION)>|<\|(?!unk)\w+\|>|\[(?:{_NAMES})\]"
    rf"|\b(?:(?i:startseq|endseq)|_+(?:{_NAMES})_+)\b)"
)
_END = re.compile(r"[\W_]*(?:end|eos|eoc|endseq)[\W_]*", re.IGNORECASE)
_PRINTED_ON_THINGS = re.compile(r"\W(?:start|end|sos|pad|s|image)\W", re.IGNORECASE)  # "the <end> key"
_BARE_MARKERS = re.compile(r"\s*[sb]os (.*) eos\s*", re.IGNORECASE)

_FENCE = re.compile(r"(\s*)```(?:\w*(?=\n))?((?:[^`]++|`(?!``))*+)```\s*")
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_ENTITY = re.compile(r"\[/EN#\d+(?:/\w+)* ([^\[\]]*)\]")
_LINK = re.compile(r"!?\[([^\[\]]*)\]\(https?://[^()\s]*\)")

_INLINE = r"a|b|i|u|em|strong|span|font|small|sub|sup|code"
_BLOCK = r"p|br|hr|div|img|ul|ol|li|h[1-6]|blockquote|figure|figcaption|html|body"
_ATTRIBUTES = r"\s+[\w-]+=[^<>]*"
_TAG = re.compile(rf"</?(?:({_INLINE})|{_BLOCK})(?:{_ATTRIBUTES}|\s*/?)>", re.IGNORECASE)
_SURELY_HTML = re.compile(rf"</(?:{_INLINE}|{_BLOCK})>|<br\s*/?>|^\s*<p>|<\w+{_ATTRIBUTES}>", re.IGNORECASE)
_CHARACTER = re.compile(r"&(?:amp;)?(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{2,8});")
_WRAPPED = re.compile(r"\s*<(answer|caption|description|output|response)>([^<]*)</\1>\s*", re.IGNORECASE)

_SETTINGS = re.compile(r"\bNegative prompt:|\bSteps: \d+, (?:Sampler|Schedule type|CFG scale|Seed|Size):")
_SETTINGS_TITLE = re.compile(r"\A\s*(?:parameters\s*[:\n]|prompt:)", re.IGNORECASE)
_INLINE_SETTINGS = re.compile(r"<(?:lora|lyco|hypernet):[^<>]*>| --(?:ar \d+:\d|(?:v|niji|stylize|chaos|seed) \d).*")
_WEIGHT = re.compile(r"\(([^():]+):\s*\d*\.?\d+\)")

_REMAINS = {
    "unfinished reasoning": re.compile(rf"^\s*<(?:{_THOUGHT})>", re.IGNORECASE),
    # A script marks up none of a caption's words, so it is text that someone quotes.
    "tags": re.compile(
        r"<(?!script\b)(\w{1,30})(?: [^<>]{0,200})?>[^<]*</\1>|<(?:loc|patch_index|extra_id)_?\d+>|\[/EN#\d"
    ),
    "a piece of JSON or of a list": re.compile(
        r"""^[\s*]*(?:```|\[?\s*\{\s*(["'])[^"']*\1\s*[:,]|(?:array|list|tensor)\(\[|c\("|b(["']).*\2\s*$"""
        r"""|\[\s*(["'])(?:(?!\3).)*\3\s*(?:,|\3|\]?\s*$)|\[?["'].*["']\s*\]\s*$)""",
        re.DOTALL,
    ),
}


def without_markup(text: str) -> tuple[str, list[str]]:
    """The caption itself, and the kinds of markup that were taken from it. A model's <unk> is a word, and stays."""
    kinds = []
    if _SUSPECT.search(text):
        for kind, clean in _CLEANERS.items():
            if (cleaned := clean(text)) != text:
                kinds.append(kind)
                text = cleaned
    return text, kinds


def markup_left(text: str) -> str | None:
    """The kind of markup in a cleaned caption whose own words cannot be told from the rest."""
    if not _SUSPECT.search(text):
        return None
    parts = _MARKERS.split(text.strip())
    if parts[1:] and not (parts[0] and parts[-1] and all(map(_PRINTED_ON_THINGS.fullmatch, parts[1::2]))):
        return "decoder markers between its words"
    return next((kind for kind, pattern in _REMAINS.items() if pattern.search(text)), None)


def uncoloured(text: str) -> str:
    return _COLOUR.sub("", text)


def unfenced(text: str) -> str:
    """Without the Markdown code fence that a chat program puts around a whole text. Lines keep their numbers."""
    return fence[1] + fence[2] if (fence := _FENCE.fullmatch(text)) else text


def _without_markers(text: str) -> str:
    """Line by line, since a caption file holds a caption on each."""
    return "\n".join(map(_between_markers, text.split("\n")))


def _between_markers(line: str) -> str:
    if bare := _BARE_MARKERS.fullmatch(line):
        return bare[1]
    parts = _MARKERS.split(line)  # text and markers in turn
    worded = [at for at in range(0, len(parts), 2) if any(map(str.isalnum, parts[at]))]
    if not worded:
        return "".join(parts[::2])
    first, last = worded[0], worded[-1]
    if first == last:
        return parts[first]
    later = parts[first + 1 :: 2]
    ended = _END.fullmatch(later[0]) and all(_END.fullmatch(marker) or "pad" in marker.lower() for marker in later)
    decoded = first > 0 or last < len(parts) - 1 or not _PRINTED_ON_THINGS.fullmatch(later[0])
    return parts[first] if ended and decoded else line  # a decoder that works in batches writes on after the end


def _without_html(text: str) -> str:
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[2]
    text = _CHARACTER.sub(_character, text)
    if _SURELY_HTML.search(text):
        text = _TAG.sub(lambda tag: "" if tag[1] else " ", text)
    return text


def _character(reference: re.Match[str]) -> str:
    """`&amp;` is a character, while "R&D;" is text."""
    character = html.unescape(f"&{reference[1]};")
    return character if len(character) == 1 else reference[0].replace("&amp;", "&")


def _without_settings(text: str) -> str:
    """Image generators save the prompt first. However many lines it has, it is one caption."""
    prompt, *settings = _SETTINGS.split(text, maxsplit=1)
    if settings:
        prompt = " ".join(_SETTINGS_TITLE.sub("", prompt).split())
    prompt = _INLINE_SETTINGS.sub("", prompt)
    return text if prompt == text else _WEIGHT.sub(r"\1", prompt)


_CLEANERS: dict[str, Callable[[str], str]] = {
    "terminal colours": uncoloured,
    "a chat's prompt": lambda text: _ANSWER_BEGINS.split(text)[-1],
    "a model's reasoning": lambda text: _END_OF_REASONING.split(_REASONING.sub("", text))[-1],
    "decoder markers": _without_markers,
    "code fences": unfenced,
    "entity tags": lambda text: _ENTITY.sub(r"\1", text),
    "Markdown links": lambda text: _LINK.sub(r"\1", text),
    "HTML": _without_html,
    "sampler settings": _without_settings,
}
