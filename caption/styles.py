"""What the captioners that write in a chosen style share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from mirrorlab.caption.autoregressive import DeepOutputCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Few

TYPICAL = 0.85  # the least share that one style has of a style word's frequencies in all styles


class WithStyles(RecurrentOptions):
    styles: Few = 4
    """The most styles that the data may have."""


class StyledCaptioner(DeepOutputCaptioner):
    needs = "style"
    needs_whole_grid = True
    no_redescription = f"it needs {NEEDS[needs].what} beside the image"
    Options: ClassVar[type[WithStyles]] = WithStyles

    @classmethod
    def check(cls, caption: WithStyles) -> None:
        if caption.captions > 1:
            raise InputError(
                f"The {caption.model!r} captioner writes in one style for each image of a batch. "
                "Set caption.captions=1."
            )


def styles_of(image: ImageFeatures) -> Tensor:
    """[P]. Where none is asked for, it is the first."""
    return image.pooled.new_zeros(len(image.pooled), dtype=torch.long) if image.style is None else image.style


def style_words(examples: Sequence[Example]) -> set[str]:
    """Those that are far more frequent in one style than in the others."""
    uses = defaultdict[str, Counter[str]](Counter)
    for example in examples:
        for style, caption in zip(example.extras.styles, example.captions, strict=True):
            uses[style].update(tokenize(caption))
    totals = {style: own.total() for style, own in uses.items()}
    frequencies = {
        word: [own[word] / totals[style] for style, own in uses.items()] for word in set().union(*uses.values())
    }
    return {word for word, own in frequencies.items() if len(own) > 1 and max(own) >= TYPICAL * sum(own)}


class StyleWordCaptioner(StyledCaptioner):
    """It learns to tell a caption's style words from its content."""

    is_styled: Tensor  # [V]

    def __init__(self, settings: WithStyles, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        self.register_buffer("is_styled", torch.zeros(len(spec.vocabulary), dtype=torch.bool))

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        super().prepare(examples, features)
        chosen = style_words(examples)
        self.is_styled.copy_(torch.tensor([word in chosen for word in self.vocabulary.words]))
