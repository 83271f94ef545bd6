"""Candidates paired with their references by id, and tokenised."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from mirrorlab.common.collector import collector_paused
from mirrorlab.common.errors import InputError, some_quoted
from mirrorlab.common.files import key_of
from mirrorlab.corpus.formats.markup import without_markup
from mirrorlab.eval.captions.english import is_english
from mirrorlab.eval.captions.ngrams import NGrams, Tokens
from mirrorlab.eval.captions.tokenizers.choose import choose_tokenizer, tokenizer_named

Value = TypeVar("Value")


@dataclass(frozen=True)
class TokenisedCaption:
    text: str
    tokens: Tokens


@dataclass(frozen=True)
class PairedCaptions:
    """One candidate for each image, in the order of the ids. Either every image has references or none has."""

    ids: Sequence[str]
    captions: Sequence[TokenisedCaption]
    groups: Sequence[Sequence[TokenisedCaption]]
    tokenizer: str
    keep_markup: bool = False

    @cached_property
    def candidates(self) -> list[Tokens]:
        return [caption.tokens for caption in self.captions]

    @cached_property
    def references(self) -> list[list[Tokens]]:
        return [[caption.tokens for caption in group] for group in self.groups]

    @cached_property
    def grams(self) -> NGrams:
        return NGrams(self.candidates, self.references)

    @cached_property
    def protocol(self) -> dict[str, Any]:
        """`reference_set` depends on the references' tokens alone, not on ids or order."""
        groups = sorted(sorted(" ".join(tokens) for tokens in group) for group in self.references)
        return {
            "tokenizer": self.tokenizer,
            "pictures": len(self.ids),
            "references": sum(map(len, groups)),
            "reference_set": key_of(groups),
        }

    @cached_property
    def is_english(self) -> bool:
        return is_english([one.text for group in self.groups for one in group] or [one.text for one in self.captions])

    def held_out(self) -> "PairedCaptions | None":
        """People's captions as a system: one per image against the others; None if no image has two.

        The place of the held-out caption rotates, since some data sets sort an image's captions by length.
        """
        ids: list[str] = []
        captions = []
        groups = []
        for name, group in zip(self.ids, self.groups, strict=True):
            if len(group) > 1:
                rest = list(group)
                captions.append(rest.pop(len(ids) % len(rest)))
                groups.append(rest)
                ids.append(name)
        return PairedCaptions(ids, captions, groups, self.tokenizer) if ids else None


def by_text_id(entries: Mapping[Any, Value], kind: str) -> dict[str, Value]:
    if not isinstance(entries, Mapping):
        raise InputError(f"The {kind} must be a mapping from image ids, not a {type(entries).__name__}.")
    keyed: dict[str, Value] = {}
    for name, value in entries.items():
        if str(name) in keyed:
            raise InputError(f"Image {str(name)!r} occurs twice among the {kind}.")
        keyed[str(name)] = value
    return keyed


def _texts(name: str, group: Any, keep_markup: bool) -> list[str]:
    texts = [group] if isinstance(group, str) or not isinstance(group, Iterable) else list(group)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"A caption of image {name!r} is not text: {text!r}.")
    return texts if keep_markup else list(map(_without_markers, texts))


def _without_markers(text: str) -> str:
    """Text that has no decoder markers stays as it is, and scores as in the COCO toolkit."""
    clean, kinds = without_markup(text)
    return clean if "decoder markers" in kinds else text


@collector_paused()
def pair_up(
    candidates: Mapping[Any, Any],
    references: Mapping[Any, Any] | None,
    tokenizer: str | None,
    keep_markup: bool = False,
) -> PairedCaptions:
    """References of images without a candidate are left out; a candidate without references is an error."""
    ours = by_text_id(candidates, "candidates")
    theirs = by_text_id({} if references is None else references, "references")
    if not ours:
        raise InputError("There are no captions to score.")
    ids = sorted(ours)
    groups = [[text for text in _texts(name, theirs.get(name, ()), keep_markup) if text.strip()] for name in ids]
    lacking = [name for name, group in zip(ids, groups, strict=True) if not group]
    if lacking and references is not None:
        raise InputError(f"{len(lacking)} of {len(ids)} captioned images have no references: {some_quoted(lacking)}.")
    texts = [_texts(name, ours[name], keep_markup) for name in ids]
    if wrong := [name for name, own in zip(ids, texts, strict=True) if len(own) != 1]:
        raise InputError(f"Each image takes exactly one candidate caption, unlike {some_quoted(wrong)}.")
    tokenizer = tokenizer or choose_tokenizer(text for group in (texts if lacking else groups) for text in group)
    split = tokenizer_named(tokenizer)
    return PairedCaptions(
        ids,
        [TokenisedCaption(text, split(text)) for (text,) in texts],
        [[TokenisedCaption(text, split(text)) for text in group] for group in groups],
        tokenizer,
        keep_markup,
    )
