"""What a run reads of a prompt, and what it must drop."""

import sys
from collections.abc import Sequence

from mirrorlab.common import counts
from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.vocabulary import detokenize, is_symbol, tokenize
from mirrorlab.runs.components import Components
from mirrorlab.shared_encoders.text import TextFeatures

SHOWN_WARNINGS = 5
SHOWN_WORDS = 8


class Prompts:
    def __init__(self, components: Components, max_words: int) -> None:
        self.components = components
        self.vocabulary = components.run.vocabulary
        self.max_words = max_words
        longer = max_words == components.run.settings.sampling.max_words
        self.limited_by = "sampling.max_words" if longer else "text.max_words"

    def clean(self, texts: Sequence[str], warn: bool) -> list[str]:
        """Each text as the encoder will read it: without words that it does not know, or has no room for."""
        limit, key = self.max_words, self.limited_by
        prompts = []
        remarks = []
        too_long = 0
        for number, text in enumerate(texts, 1):
            which = "The prompt" if len(texts) == 1 else f"Prompt {number}"
            if not isinstance(text, str):
                raise InputError(f"{which} must be text, not {type(text).__name__}.")
            if warn and len(text) > counts.PROMPT_CHARACTERS:
                raise InputError(f"{which} has {len(text):,} characters; the limit is {counts.PROMPT_CHARACTERS:,}.")
            if not (words := self.vocabulary.encode(text, sys.maxsize).words) and warn:
                raise InputError(f"{which} is empty: it has no words.")
            unknown = self._unknown_words(text)
            known = [word for word in words if word not in unknown]
            prompts.append(detokenize((known or words)[:limit]))
            too_long += len(known) > limit
            if not known:
                named = some_quoted(unknown, SHOWN_WORDS)
                remarks.append(f"{which} has no word that this model knows ({named}); its image is arbitrary.")
            elif unknown or len(known) > limit:
                lost = [f"the unknown {some_quoted(unknown, SHOWN_WORDS)}"] if unknown else []
                if cut := known[limit:]:
                    lost.append(f"all after word {limit} (the run's {key}): {some_quoted(cut, SHOWN_WORDS)}")
                remarks.append(f"{which}: dropped {'; and '.join(lost)}.")
        if warn:
            for remark in remarks[:SHOWN_WARNINGS]:
                log.warning("%s", remark)
        if warn and len(remarks) > SHOWN_WARNINGS:
            log.warning("Words were dropped from %d more prompts.", len(remarks) - SHOWN_WARNINGS)
            if too_long:
                log.warning("%d prompts in all were cut to %d words (the run's %s).", too_long, limit, key)
        return prompts

    def _unread(self, unknown: Sequence[str]) -> list[str]:
        return self.components.trained("text_encoder").unread(unknown)

    def _unknown_words(self, text: str) -> list[str]:
        unknown = self._unread(self.vocabulary.encode(text, sys.maxsize).unknown)
        if not self.vocabulary.reads_symbols:
            unknown += dict.fromkeys(filter(is_symbol, tokenize(text)))
        return unknown

    def dropped_words(self, text: str) -> list[str]:
        """Those of a prompt that its image does not follow: the unknown ones, and then those past the cut."""
        unknown = self._unknown_words(text)
        known = [word for word in self.vocabulary.encode(text, sys.maxsize).words if word not in unknown]
        return unknown + known[self.max_words :]

    def warn_of_unread(self, given: Sequence[Extras]) -> None:
        """Of the part of a user's extra input that the model does not know, or has no room for."""
        texts = [text for extras in given for text in (*extras.texts(), *extras.captions) if not extras.story]
        encoded = [self.vocabulary.encode(text, sys.maxsize) for text in texts if text != "object"]
        unknown = sorted({word for one in encoded for word in one.unknown})
        if unknown and (unknown := self._unread(unknown)):
            log.warning("In the extra input, this model does not know %s.", some_quoted(unknown, SHOWN_WORDS))
        if any(len(one.words) > self.max_words for one in encoded):
            log.warning(
                "Of each text in the extra input, this model reads the first %d words (%s).",
                self.max_words,
                self.limited_by,
            )

    def knows_a_word(self, text: str) -> bool:
        encoded = self.vocabulary.encode(text, sys.maxsize)
        return bool({*encoded.words} - {*self._unread(encoded.unknown)})

    def text(self, captions: Sequence[str]) -> Text:
        return Text.encode(captions, self.vocabulary, self.max_words, self.components.device)

    def encode(self, prompts: Sequence[str]) -> TextFeatures:
        return self.components.trained("text_encoder")(self.text(prompts))
