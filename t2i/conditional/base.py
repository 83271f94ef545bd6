"""How the extra input reaches a generator: beside the text's features, in a prompt that the generator itself makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.extras.types import NEEDS, Extras
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.generators.base import Generator


@dataclass(frozen=True)
class Prompt(TextFeatures):
    """Its text features are those that discriminators and DAMSM hold the image against."""

    given: Any


@dataclass(frozen=True)
class Brief:
    """What a prompt is made from: B captions with their extras, and the frozen networks that read them."""

    captions: Sequence[str]
    extras: Sequence[Extras]
    read: Callable[[Sequence[str]], TextFeatures]
    names: Sequence[str]  # of the keypoints that the run knows
    seen: ImageFeatures | None = None  # of the images to edit

    def prompt(self, given: object, text: TextFeatures | None = None) -> Prompt:
        text = text or self.read(self.captions)
        return Prompt(text.sentence, text.words, text.mask, given)

    def vectors(self, texts: Sequence[Sequence[str]]) -> Tensor:
        """[B, K, D] of unit mean square, for B lists of at most K short texts. Each distinct text is read once."""
        longest = max(max(map(len, texts)), 1)
        padded = [text for row in texts for text in (*row, *[""] * (longest - len(row)))]
        numbers = {text: number for number, text in enumerate(dict.fromkeys(padded))}
        vectors = unit(self.read(list(numbers)).sentence)
        return vectors[[numbers[text] for text in padded]].unflatten(0, (len(texts), longest))


def unit(features: Tensor) -> Tensor:
    return F.rms_norm(features, features.shape[-1:])


class Directed(Generator):
    """A generator whose `draw` gets a `Prompt`."""

    needs: str

    def prompt(self, brief: Brief) -> Prompt:
        raise NotImplementedError

    def read(self, text: TextFeatures) -> TextFeatures:
        if not isinstance(text, Prompt):
            command = "edit" if self.needs == "picture" else "generate --given FILE.json"
            raise InputError(f"This generator draws from {NEEDS[self.needs].what}. Use `mirrorlab {command}`.")
        return replace(text, sentence=unit(text.sentence), words=unit(text.words)) if self.settings.unit_text else text
