"""Which of a table's columns hold the captions. Data and a system's results go by different rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.common.errors import some_quoted
from mirrorlab.corpus.formats import names as usual
from mirrorlab.corpus.formats.cells import Row, first_text, is_sentence, mostly
from mirrorlab.corpus.formats.chats import without_placeholder
from mirrorlab.corpus.formats.entries import Ambiguous, NotCaptions, as_text
from mirrorlab.corpus.formats.names import first_named, fold, kind_of
from mirrorlab.corpus.options import ReadOptions, ResultOptions

_INSTRUCTION = re.compile(
    r"(?:please|briefly|describe|caption (?:this|the)|explain|summari[sz]e|tell me|(?:can|could) you|请|描述)"
    r"|(?:write|give|provide|generate|create) .{0,60}(?:caption|description)|.*[?？]$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CaptionColumns:
    """`rivals` are the other columns that could have been meant. `guessed`: no name said that these are captions."""

    names: Sequence[str]
    guessed: bool = False
    rivals: Sequence[str] = ()


def choose_captions(path: Path, names: Sequence[str], sample: Sequence[Row], options: ReadOptions) -> CaptionColumns:
    """The columns asked for; else by their names; else the only one of sentences. Without any, `names` is empty."""
    if wanted := options.caption_column:
        parts = [wanted] if wanted in names else wanted.split(",")
        return CaptionColumns([name for part in parts if (name := asked_column(path, names, part))])
    sentences = [name for name in names if mostly(sample, name, is_sentence)]
    answers = [name for name in names if fold(name) in usual.ANSWER_NAMES and mostly(sample, name, _is_text)]
    questions = [name for name in sentences if _holds_questions(sample, name)]
    if _has_only_prompts(names, sentences, questions, sample) and not isinstance(options, ResultOptions):
        if empty := [name for name in names if _awaits_answers(sample, name)]:
            return CaptionColumns(empty[:1], rivals=sentences)
        if sentences == questions:
            raise Ambiguous(
                f"{path} has questions or instructions in {some_quoted(questions)}, and no column of captions. "
                f"If they are the captions, say so with --set {options.prefix}.caption_column={questions[0]}."
            )
    if set(sentences + answers) - set(questions):
        names = [name for name in names if name not in questions]
        sentences = [name for name in sentences if name not in questions]
    if isinstance(options, ResultOptions) and (own := _of_results(path, names, sentences, sample, options)):
        return own
    chosen = _by_usual_name(names)
    guessed = not chosen and not (answers and any(kind_of(name) == "prompt" for name in questions))
    if not chosen or (answers and kind_of(chosen[0]) == "prompt"):
        scored = answers or any(map(usual.names_prediction, names))  # a system's results, kept with their references
        references = [name for name in sentences if scored and usual.names_reference(name)]
        tags = [name for name in names if fold(name) in usual.TAG_NAMES and mostly(sample, name, _is_text)]
        chosen = references or answers or [name for name in sentences if name not in tags] or tags[:1]
        if len({kind_of(name) for name in chosen}) > 1:
            raise ambiguous(path, chosen, options)
    return CaptionColumns(chosen, guessed, [name for name in sentences if name not in chosen])


def asked_column(path: Path, names: Sequence[str], wanted: str | None) -> str | None:
    if not wanted or wanted in names:
        return wanted or None
    if found := first_named(names, [fold(wanted)]):
        return found
    raise NotCaptions(f"{path} has no column {wanted!r}. Its columns are: {listed(names)}.")


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name:.40}" for name in names[:30]) or "none"


def ambiguous(path: Path, choices: Sequence[str], options: ReadOptions, cause: str = "") -> Ambiguous:
    return Ambiguous(
        f"Cannot tell which column of {path} holds the captions{cause}. The choices are {some_quoted(choices, 12)}; "
        f"name one with --set {options.prefix}.caption_column=NAME."
    )


def _by_usual_name(names: Sequence[str]) -> list[str]:
    """All that share the most telling name, as caption_1 and caption_2 do."""
    kinds = {name: kind_of(name) for name in names}
    best = next((kind for kind in usual.CAPTION_NAMES if kind in kinds.values()), None)
    return [name for name in names if kinds[name] == best]


def _of_results(
    path: Path, names: Sequence[str], sentences: Sequence[str], sample: Sequence[Row], options: ReadOptions
) -> CaptionColumns | None:
    """What the system wrote, which is neither its prompt nor a reference that was copied in beside it."""

    def is_named(name: str) -> bool:
        return (usual.names_text(name) and kind_of(name) != "comment") or usual.names_prediction(name)

    texts = [name for name in names if name in sentences or (is_named(name) and _has_only_text(sample, name))]
    own = [name for name in texts if not usual.names_reference(name) and kind_of(name) != "prompt"]
    predictions = [name for name in own if usual.names_prediction(name) and name in sentences]
    chosen = predictions or [name for name in own if is_named(name) or "caption" in fold(name)] or own or texts
    if len(chosen) > 1:
        raise ambiguous(path, chosen, options)
    rivals = [] if predictions else [name for name in own if name not in chosen]
    return CaptionColumns(chosen, rivals=rivals) if chosen else None


def _is_text(value: object) -> bool:
    return bool(first_text(value))


def _has_only_prompts(
    names: Sequence[str], sentences: Sequence[str], questions: Sequence[str], sample: Sequence[Row]
) -> bool:
    prompts = [name for name in sentences if name in questions or kind_of(name) == "prompt"]
    others = [name for name in names if name not in prompts and usual.names_text(name)]
    worded = any(kind_of(name) == "caption" or mostly(sample, name, _is_text) for name in others)
    return bool(prompts) and len(prompts) == len(sentences) and not worded


def _awaits_answers(sample: Sequence[Row], name: str) -> bool:
    return fold(name) in usual.ANSWER_NAMES and not any(as_text(row.get(name)) for row in sample)


def _has_only_text(sample: Sequence[Row], name: str) -> bool:
    """A system may have written one word, or nothing at all; dates and scores are not its captions."""
    return not mostly(sample, name, lambda value: not first_text(value)[:1].isalpha())


def _holds_questions(sample: Sequence[Row], name: str) -> bool:
    kind = kind_of(name)
    if kind in usual.QUESTION_NAMES:
        return True
    one_prompt = kind == "prompt" and len({first_text(row.get(name)) for row in sample}) == 1
    others = (other for other in sample[0] if other != name and mostly(sample, other, is_sentence))
    if one_prompt and any(len({str(row.get(other)) for row in sample}) > 1 for other in others):
        return True
    return "caption" not in kind and mostly(sample, name, _is_instruction)


def _is_instruction(value: object) -> bool:
    return bool(_INSTRUCTION.match(" ".join(without_placeholder(first_text(value)[:500]).split())))
