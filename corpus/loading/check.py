"""Opening every image of a data set, to see what training would get."""

import base64
import hashlib
import html
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.formats.entries import UNLISTED
from mirrorlab.corpus.io.images import ALMOST_BLACK, almost_black
from mirrorlab.corpus.io.sources import ImageSource
from mirrorlab.corpus.lengths import choose_max_words, truncation
from mirrorlab.corpus.loading.cache import in_threads
from mirrorlab.corpus.loading.splits import complete_splits

_STYLE = (
    "body{font:14px system-ui,sans-serif;margin:2em}"
    "main{display:grid;gap:1.5em;grid-template-columns:repeat(auto-fill,minmax(240px,1fr))}"
    "figure{margin:0;overflow-wrap:anywhere}img{height:180px;max-width:100%;object-fit:contain}p{margin:.3em 0}"
)


def groups_of(corpus: Corpus) -> dict[str, Sequence[Example]]:
    """The splits, then any images that are in none."""
    return {**corpus.splits, **({UNLISTED: corpus.unlisted} if corpus.unlisted else {})}


def checked(corpus: Corpus) -> Corpus:
    """Without unreadable images. They, duplicates across splits and too small a size join the problems."""
    problems = [*corpus.doubts, *corpus.problems]
    usable = defaultdict(list)
    dark: dict[str, int] = {}
    seen: dict[bytes, tuple[str, str]] = {}
    for split, examples in groups_of(corpus).items():
        outcomes = in_threads(_pixel_digest, [example.image for example in examples])
        for example, outcome in zip(examples, outcomes, strict=True):
            if isinstance(outcome, str):
                problems.append(outcome)
                continue
            usable[split].append(example)
            digest, top = outcome
            if top:
                dark[example.image.name] = top
            other, name = seen.setdefault(digest, (split, example.image.name))
            if other != split and split != UNLISTED:
                problems.append(f"Duplicate across splits: {example.image.name} ({split}) is {name} ({other}).")
    if not usable:
        raise InputError(f"No image could be read. The last problem: {problems[-1]}")
    if dark:
        problems.insert(
            0, almost_black(f"{len(dark):,} 16-bit images, such as {next(iter(dark))},", max(dark.values()))
        )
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


def contact_sheet(title: str, examples: Sequence[Example]) -> str:
    """A self-contained page of images with their captions."""
    return (
        f'<!doctype html><meta charset="utf-8"><title>{_escaped(title)}</title><style>{_STYLE}</style>'
        f"<h1>{_escaped(title)}</h1><main>{''.join(map(_figure, examples))}</main>"
    )


def _escaped(text: str) -> str:
    return html.escape(text.encode(errors="replace").decode())  # file names need not be valid Unicode


def _figure(example: Example) -> str:
    image = example.image.open()
    file = io.BytesIO()
    image.thumbnail((256, 256))
    image.save(file, "JPEG", quality=85)
    captions = "".join(f'<p dir="auto">{_escaped(caption)}</p>' for caption in example.captions[:5])
    return (
        f'<figure><img alt="" src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}">'
        f"<figcaption><b>{_escaped(example.id)}</b>{captions}</figcaption></figure>"
    )
