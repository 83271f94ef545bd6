"""Opening every image of a data set, to see what training would get."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example, Problem
from mirrorlab.corpus.formats.entries import UNLISTED
from mirrorlab.corpus.io.images import ALMOST_BLACK, almost_black
from mirrorlab.corpus.io.sources import ImageSource
from mirrorlab.corpus.lengths import choose_max_words, truncation
from mirrorlab.corpus.loading.cache import in_threads
from mirrorlab.corpus.loading.splits import complete_splits


def groups_of(corpus: Corpus) -> dict[str, Sequence[Example]]:
    """The splits, then any images that are in none."""
    return {**corpus.splits, **({UNLISTED: corpus.unlisted} if corpus.unlisted else {})}


def checked(corpus: Corpus) -> Corpus:
    """Without unreadable images. They, duplicates across splits and too small a size join the problems."""
    problems = [*corpus.doubts, *corpus.problems]
    usable = defaultdict(list)
    dark: list[tuple[ImageSource, int]] = []
    seen: dict[bytes, tuple[str, ImageSource]] = {}
    for split, examples in groups_of(corpus).items():
        outcomes = in_threads(_pixel_digest, [example.image for example in examples])
        for example, outcome in zip(examples, outcomes, strict=True):
            if isinstance(outcome, str):
                problems.append(outcome)
                continue
            usable[split].append(example)
            digest, top = outcome
            if top:
                dark.append((example.image, top))
            other, first = seen.setdefault(digest, (split, example.image))
            if other != split and split != UNLISTED:
                twice = f"Duplicate across splits: {example.image.name} ({split}) is {first.name} ({other})."
                problems.append(Problem.of(twice, example.image, first))
    if not usable:
        raise InputError(f"No image could be read. The last problem: {problems[-1]}")
    if dark:
        message = almost_black(f"{len(dark):,} 16-bit images, such as {dark[0][0].name},", max(top for _, top in dark))
        problems.insert(0, Problem.of(message, dark[0][0]))
    unlisted = tuple(usable.pop(UNLISTED, ()))
    result = replace(corpus, splits=dict(usable), unlisted=unlisted)
    try:
        complete_splits(result)
    except InputError as error:
        problems.append(str(error).partition(" `")[0])
    return replace(result, problems=tuple(problems))


def _pixel_digest(source: ImageSource) -> tuple[bytes, int | None] | str:
    """A digest of the pixels, with the top value of an image that is almost black; or what is wrong."""
    try:
        image = source.open()
    except InputError as error:
        return str(error)
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest(), image.info.get(ALMOST_BLACK)


def with_lengths_checked(corpus: Corpus, usual: int, fixed: int | None = None) -> Corpus:
    """Says what a new run cuts, by default or with text.max_words `fixed`. Too much joins the problems."""
    examples = corpus.splits.get("train") or [example for part in corpus.splits.values() for example in part]
    captions = [caption for example in examples for caption in example.captions]
    chosen = fixed or choose_max_words(captions, usual)
    cut = truncation(captions, chosen)
    if not fixed and chosen > usual:
        log.warning("%s So a new run sets text.max_words to %d.", truncation(captions, usual).message, chosen)
    if cut.serious:
        return replace(corpus, problems=(f"{cut.message} Set a higher one to train on more.", *corpus.problems))
    log.info("%s", cut.message)
    return corpus


def spread(corpus: Corpus, count: int) -> list[Example]:
    """At most `count` examples, evenly spaced over the whole data set."""
    every = [example for examples in groups_of(corpus).values() for example in examples]
    count = min(count, len(every))
    return [every[step * len(every) // count] for step in range(count)]
