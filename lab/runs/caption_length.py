"""A new run's `text.max_words`, and what that cuts of its data."""

from collections.abc import Collection

from mirrorlab.common.errors import log
from mirrorlab.corpus.examples import Corpus
from mirrorlab.corpus.lengths import Truncation, choose_max_words, truncation
from mirrorlab.corpus.scenes import generate
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.runs.settings import RunSettings

KEY = "text.max_words"


def _training_captions(corpus: Corpus) -> list[str]:
    return [caption for example in corpus.splits["train"] for caption in example.captions]


def cut_of(corpus: Corpus, settings: RunSettings) -> Truncation:
    return truncation(_training_captions(corpus), settings.text.max_words)


def with_caption_length(settings: RunSettings, preset: str, corpus: Corpus, named: Collection[str]) -> RunSettings:
    """Raised to fit the training captions, unless the user `named` it. The presets were made for the scenes.

    The papers cut their data sets' longer captions, so a published length stays while most captions fit in it.
    """
    if KEY in named or corpus.format == generate.FORMAT:
        return settings
    cut = cut_of(corpus, settings)
    if preset.startswith("paper") and 2 * cut.captions_cut <= cut.captions:
        return settings
    max_words = choose_max_words(_training_captions(corpus), settings.text.max_words)
    if max_words > settings.text.max_words:
        log.info("%s So this run sets %s to %d.", cut.message, KEY, max_words)
    return settings.model_copy(update={"text": settings.text.model_copy(update={"max_words": max_words})})


def words_past_the_cut(corpus: Corpus, settings: RunSettings) -> set[str]:
    """Those that training never sees."""
    read = set[str]()
    cut = set[str]()
    limit = settings.text.max_words
    for example in corpus.splits["train"]:
        for words in map(tokenize, example.captions):
            read.update(words[:limit])
            cut.update(words[limit:])
        read.update(word for text in example.extras.texts() for word in tokenize(text))
    return cut - read


def say_what_is_cut(corpus: Corpus, settings: RunSettings) -> None:
    cut = cut_of(corpus, settings)
    if cut.serious:
        log.warning("%s A new run with a larger --set %s, and its own encoders, reads more.", cut.message, KEY)
    elif cut.captions_cut:
        log.info("%s", cut.message)
