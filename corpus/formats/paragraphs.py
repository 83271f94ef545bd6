"""Lines or list items that are one caption together: the paragraphs of a description, or tags."""

import re
from collections.abc import Sequence
from itertools import pairwise

from mirrorlab.corpus.formats.entries import Annotations, Entry
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.vocabulary import tokenize

_HEADING = re.compile(r"#{1,6} |\*\*(?:[^*]*(?::\*\*|\*\*:)|\S+(?: \S+){0,2}\*\*$)|[-*•] \S.*:|.*[:：]$")
_ARTICLE = re.compile(r"(?:an?|the) ", re.IGNORECASE)
_SENTENCE_ENDS = tuple(".!?。！？")
_FEWEST_TAGS = 3
_TAG_WORDS = 2
_TAG_CHARACTERS = 30


def add_parts(found: Annotations, entry: Entry, parts: Sequence[object], options: ReadOptions) -> None:
    """A caption for each part, unless the options say that they are one."""
    if len(parts) > 1 and all(isinstance(part, str) for part in parts):
        texts = [str(part).strip() for part in parts]
        found.used.add("one_caption")
        found.in_parts += sum(map(bool, texts)) > 1
        if options.one_caption:
            parts = [joined_tags(texts) if _are_tags(texts) else " ".join(texts)]
        elif options.one_caption is None and (_are_bare_words(texts) or _are_paragraphs(texts)):
            found.fragmented.append(entry.id)
    found.add_captions(entry, parts, options)


def joined_tags(tags: Sequence[object]) -> str:
    return ", ".join(str(tag).strip() for tag in tags if tag)


def _are_tags(texts: Sequence[str]) -> bool:
    filled = [text for text in texts if text]
    short = sum(len(text) <= _TAG_CHARACTERS and len(tokenize(text)) <= _TAG_WORDS for text in filled)
    return len(filled) >= _FEWEST_TAGS and 2 * short > len(filled) and not any(map(_HEADING.match, filled))


def _are_bare_words(texts: Sequence[str]) -> bool:
    """Tags that cannot pass for very short captions, such as "a dog" and "brown puppy"."""
    return _are_tags(texts) and any(len(tokenize(text)) == 1 for text in texts) and not any(map(_ARTICLE.match, texts))


def _are_paragraphs(texts: Sequence[str]) -> bool:
    """By a heading, by an empty line after a sentence, or by one sentence that is wrapped over lines."""
    filled = [text for text in texts if text]
    if len(filled) < 2:
        return False
    last = max(row for row, text in enumerate(texts) if text)
    spaced = any(text.endswith(_SENTENCE_ENDS) and not following for text, following in pairwise(texts[:last]))
    ends = [text.endswith(_SENTENCE_ENDS) for text in filled]
    wrapped = filled[0][0].isupper() and filled[1][0].islower() and ends[-1] and not ends[0]
    return spaced or wrapped or any(map(_HEADING.match, filled))
