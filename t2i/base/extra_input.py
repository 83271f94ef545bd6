"""How the extra input reaches a generator: beside the text's features, in a prompt that the generator itself makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.extras.types import NEEDS, Extras
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generator, cannot_have
from mirrorlab.t2i.base.multistage import check_stage_sides
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.settings import GanSettings, GeneratorOptions

COLOUR_WORDS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "white", "black", "brown")
Extra = TypeVar("Extra")
"""A generator's extra input, as tensors."""


@dataclass(frozen=True)
class Prompt(TextFeatures, Generic[Extra]):
    """Its text features are those that discriminators and DAMSM compare the image with."""

    extra: Extra


@dataclass(frozen=True)
class PromptInputs:
    """What a prompt is made from: B captions with their extras, and the frozen networks that read them."""

    captions: Sequence[str]
    extras: Sequence[Extras]
    read: Callable[[Sequence[str]], TextFeatures]
    names: Sequence[str]  # of the keypoints that the run knows
    source: ImageFeatures | None = None  # of the images to edit
    described: Sequence[str] = ()  # in training, those images' own captions
    holes: Tensor | None = None  # [B, 1, H, W]; 1 where they are to be filled
    real: Tensor | None = None  # [B, 3, H, W]; only in training, the images that are to be generated

    def to_edit(self) -> ImageFeatures:
        if self.source is None:
            raise InputError("This generator edits images. Use `mirrorlab edit PICTURE TEXT`.")
        return self.source

    def images_to_edit(self) -> Tensor:
        images = self.to_edit().images
        assert images is not None
        return images

    def prompt(self, extra: Extra, text: TextFeatures | None = None) -> Prompt[Extra]:
        text = text or self.read(self.captions)
        return Prompt(text.sentence, text.words, text.mask, extra)

    def vectors(self, texts: Sequence[Sequence[str]]) -> Tensor:
        """[B, K, D] of unit mean square, for B lists of at most K short texts. Each distinct text is read once."""
        longest = max(max(map(len, texts)), 1)
        padded = [text for row in texts for text in (*row, *[""] * (longest - len(row)))]
        numbers = {text: number for number, text in enumerate(dict.fromkeys(padded))}
        vectors = unit(self.read(list(numbers)).sentence)
        return vectors[[numbers[text] for text in padded]].unflatten(0, (len(texts), longest))


def together(text: TextFeatures, count: int) -> TextFeatures:
    """Each `count` texts in a row as one: with all their words, and the mean of their sentences."""
    sentence, words, mask = (tensor.unflatten(0, (-1, count)) for tensor in (text.sentence, text.words, text.mask))
    return TextFeatures(sentence.mean(dim=1), words.flatten(1, 2), mask.flatten(1))


def check_discriminator_reads_sentence(settings: GanSettings) -> None:
    """For a generator that makes several conditions for one image."""
    if settings.discriminator.reads == "condition":
        raise InputError(
            f"The {settings.generator.kind!r} generator has several conditions. Set t2i.discriminator.reads=sentence."
        )


class Editing(GeneratorOptions):
    swaps: tuple[str, ...] = COLOUR_WORDS
    """An editor learns from captions with one of these words changed for another."""


class ConditionalGenerator(Generator, Generic[Extra]):
    """A generator whose text is a `Prompt`."""

    needs: ClassVar[str]
    command: ClassVar[str] = "generate --given FILE.json"  # with which a user gives the extra input

    def prompt(self, inputs: PromptInputs) -> Prompt[Extra]:
        raise NotImplementedError

    def extra(self, text: TextFeatures) -> Extra:
        if not isinstance(text, Prompt):
            raise InputError(f"This generator needs {NEEDS[self.needs].what}. Use `mirrorlab {self.command}`.")
        return text.extra

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        check_stage_sides(settings.generator, size)
        for loss in ("interpolation", "siamese", "words"):  # they pair captions anew, without their extra input
            if settings.uses(loss):
                raise cannot_have(settings, loss)
        if "word_cues" in cls.Options.model_fields and settings.generator.model_dump()["word_cues"]:
            kind = settings.generator.kind
            raise InputError(f"The {kind!r} generator takes no word cues. Set t2i.generator.word_cues=false.")
        need = NEEDS[cls.needs]
        if need.spatial and (settings.augment.flip or settings.augment.crop > 1):
            raise InputError(
                f"Mirrored or cropped images would contradict {need.what}. "
                "Set t2i.augment.flip=false and t2i.augment.crop=1."
            )
