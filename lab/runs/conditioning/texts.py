"""More text about one image: a dialog (ChatPainter), questions (VQA-GAN), or further captions (RiFeGAN)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mirrorlab.common.errors import log
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import NONE, Extras
from mirrorlab.corpus.vocabulary import has_words, tokenize
from mirrorlab.runs.conditioning.generator import GeneratorExtras, ImageRequest, Pixels, TrainingExtras
from mirrorlab.t2i.models.questions import MOST_QUESTIONS


class Dialog(GeneratorExtras):
    need = "dialog"


class Questions(GeneratorExtras):
    need = "questions"

    def from_user(self, texts: Sequence[str], given: Sequence[Extras]) -> list[ImageRequest]:
        """The generator reads no caption, so the questions serve as one."""
        said = [extras.conversation for extras in given]
        return super().from_user(texts or said, given) if texts or all(said) else []

    def warn_of_unread(self, given: Sequence[Extras]) -> None:
        if any(len(extras.dialog) > MOST_QUESTIONS for extras in given):
            log.warning("This model reads the first %d questions.", MOST_QUESTIONS)


class TrainingQuestions(TrainingExtras):
    need = "training questions"

    def from_example(self, example: Example, caption: str, rng: np.random.Generator) -> tuple[str, Extras]:
        """Half of the time, a question with its answer takes the caption's place."""
        turn = example.extras.dialog[rng.integers(len(example.extras.dialog))]
        return (" ".join(turn), Extras(dialog=(turn,))) if rng.random() < 0.5 else (caption, NONE)

    @classmethod
    def follows(cls, images: Sequence[Pixels], examples: Sequence[Example], texts: Sequence[str]) -> list[bool]:
        asked = [replace(example, captions=(text,)) for example, text in zip(examples, texts, strict=True)]
        return super().follows(images, asked, texts)


class Captions(GeneratorExtras):
    need = "captions"

    @property
    def given_fields(self) -> tuple[str, ...]:
        return ("captions",)

    def from_example(self, example: Example, caption: str, rng: np.random.Generator) -> tuple[str, Extras]:
        words = tokenize(caption)
        others = [other for other in example.captions if has_words(other) and tokenize(other)[: len(words)] != words]
        return caption, Extras(captions=tuple(others[number] for number in rng.permutation(len(others))))

    def from_user(self, texts: Sequence[str], given: Sequence[Extras]) -> list[ImageRequest]:
        """Without a text, the first caption serves."""
        if texts:
            return super().from_user(texts, given)
        if not all(extras.captions for extras in given):
            return []
        others = [replace(extras, captions=extras.captions[1:]) for extras in given]
        return super().from_user([extras.captions[0] for extras in given], others)

    def warn_of_unread(self, given: Sequence[Extras]) -> None:
        most = self.settings.t2i.generator.captions
        if any(len(extras.captions) >= most for extras in given):
            log.warning("This model reads the first %d captions.", most)
