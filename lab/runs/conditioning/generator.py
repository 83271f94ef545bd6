"""What a generator is conditioned on. The plain class is the default, and the interface."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.corpus.batches import Batch, Pairs, Text, to_pixels
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import NONE, Extras
from mirrorlab.corpus.scenes import following
from mirrorlab.corpus.scenes.extended import FRAMES
from mirrorlab.corpus.scenes.faithfulness import judge_images
from mirrorlab.corpus.vocabulary import detokenize
from mirrorlab.runs.conditioning.base import Conditioning, for_each
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import ConditionalGenerator, PromptInputs
from mirrorlab.t2i.base.generator import Generator
from mirrorlab.training.randomness import numpy_rng

Pixels = NDArray[np.uint8]


class ExtraInput(NamedTuple):
    """What a generator takes beside one caption."""

    extras: Extras = NONE
    image: Pixels | None = None  # to be edited
    described: str | None = None  # in training, that image's own caption
    mask: NDArray[np.bool_] | None = None  # [H, W]; True where it is to be filled


class ImageRequest(NamedTuple):
    text: str
    extras: Extras
    noise: int  # images of one number share their noise


class Overlay(NamedTuple):
    """How the report shows an extra input."""

    extras: Extras
    as_masks: bool = False
    as_graph: bool = False


class GeneratorConditioning(Conditioning):
    """A caption, and nothing else."""

    edits: ClassVar[bool] = False  # it starts from an image
    takes_mask: ClassVar[bool] = False  # and changes only the part of it that a mask marks
    in_sequences: ClassVar[bool] = False  # neighbouring images belong together, and share their noise

    # Training

    def from_example(self, example: Example, caption: str, rng: np.random.Generator) -> tuple[str, Extras]:
        """The caption and the extras with which an example is drawn, in training and in scoring."""
        return caption, example.extras

    def batches(self, stage: str, pairs: Pairs, size: int) -> Callable[[int], Batch] | None:
        """Each step's batch, unless any images can make one."""
        return None

    @torch.no_grad()
    def encode_batch(self, generator: Generator, pairs: Pairs, batch: Batch) -> tuple[Batch, TextFeatures]:
        """The batch with the captions that are asked for, and what the generator reads."""
        with torch.autocast(pairs.device.type, enabled=False):
            return batch, self.components.trained("text_encoder")(batch.text)

    def oracle_figures(
        self, images: Sequence[Pixels], examples: Sequence[Example], texts: Sequence[str]
    ) -> dict[str, float]:
        """For validation on the scenes."""
        correct = judge_images(images, texts)
        return {f"oracle_{name}": fmean(correct[name]) for name in ("one_object", "objects") if name in correct}

    # Generating

    def from_user(self, texts: Sequence[str], given: Sequence[Extras]) -> list[ImageRequest]:
        extras = for_each(given, len(texts), "texts") if texts else []
        return [*map(ImageRequest, texts, extras, range(len(texts)))]

    def warn_of_unread(self, given: Sequence[Extras]) -> None:
        """Of the part of a user's input for which the generator has no room."""

    def encode(
        self, prompts: Sequence[str], keys: Sequence[object], inputs: Sequence[ExtraInput], max_words: int
    ) -> TextFeatures:
        """What the generator reads. `keys` are those of the images' noise."""
        return self._read(prompts, max_words)

    def _read(self, texts: Sequence[str], max_words: int) -> TextFeatures:
        text = Text.encode(texts, self.run.vocabulary, max_words, self.components.device)
        return self.components.trained("text_encoder")(text)

    # The report

    def for_report(self, extras: Extras) -> Overlay:
        return Overlay(extras)


class Ablation(NamedTuple):
    """The oracle's score with part of the extra input hidden."""

    score: str
    percent_of: str
    inputs: Sequence[ExtraInput]
    judge: Callable[[Sequence[Pixels], Sequence[Example], Sequence[str]], Sequence[bool]]


class GeneratorExtras(GeneratorConditioning):
    """A caption with an extra input, of which the generator makes its own `Prompt`."""

    need: ClassVar[str]

    def prompt_inputs(self, texts: Sequence[str], inputs: Sequence[ExtraInput], max_words: int) -> PromptInputs:
        extras = [one.extras for one in inputs]
        return PromptInputs(texts, extras, lambda texts: self._read(texts, max_words), self.run.index.names)

    @torch.no_grad()
    def encode_batch(self, generator: Generator, pairs: Pairs, batch: Batch) -> tuple[Batch, TextFeatures]:
        assert isinstance(generator, ConditionalGenerator)
        rng = numpy_rng("asked", int(torch.randint(1 << 31, ())))
        own = [*map(detokenize, batch.text.words)]
        asked = [self.from_example(pairs.examples[row], text, rng) for row, text in zip(batch.rows, own, strict=True)]
        captions = [caption for caption, _ in asked]
        inputs = [*map(ExtraInput, (extras for _, extras in asked), to_pixels(batch.images), own)]
        text = Text.encode(captions, pairs.vocabulary, pairs.max_words, pairs.device)
        real = batch.images if generator.training else None
        with torch.autocast(pairs.device.type, enabled=False):
            made = replace(self.prompt_inputs(captions, inputs, pairs.max_words), real=real)
            return replace(batch, text=text), generator.prompt(made)

    def encode(
        self, prompts: Sequence[str], keys: Sequence[object], inputs: Sequence[ExtraInput], max_words: int
    ) -> TextFeatures:
        generator = self.components.trained("generator")
        assert isinstance(generator, ConditionalGenerator)
        return generator.prompt(self.prompt_inputs(prompts, inputs or [ExtraInput()] * len(prompts), max_words))

    # Scores on the scenes

    @classmethod
    def follows(cls, images: Sequence[Pixels], examples: Sequence[Example], texts: Sequence[str]) -> list[bool]:
        """For each image, whether the oracle finds what was asked for."""
        return [following.MEASURES[cls.need].judge(*case) for case in zip(images, examples, strict=True)]

    def oracle_figures(
        self, images: Sequence[Pixels], examples: Sequence[Example], texts: Sequence[str]
    ) -> dict[str, float]:
        return {"oracle_given": fmean(self.follows(images, examples, texts))}

    def shuffled(
        self, texts: Sequence[str], inputs: Sequence[ExtraInput]
    ) -> tuple[Sequence[str], Sequence[ExtraInput], str]:
        """The control, which a generator that ignores its extra input would score as well on; and its description."""
        return texts, [inputs[row] for row in other_scenes(len(inputs))], "with another scene's extra input"

    def ablations(self, inputs: Sequence[ExtraInput]) -> Iterator[Ablation]:
        return iter(())


class TrainingExtras(GeneratorExtras):
    """The extra input serves only in training, and a user gives a caption alone."""

    @property
    def given_fields(self) -> tuple[str, ...]:
        return ()

    def shuffled(
        self, texts: Sequence[str], inputs: Sequence[ExtraInput]
    ) -> tuple[Sequence[str], Sequence[ExtraInput], str]:
        return [texts[row] for row in other_scenes(len(texts))], inputs, "with another scene's text"


def other_scenes(count: int) -> list[int]:
    """For each row, one that lies several stories away."""
    return np.roll(np.arange(count), 7 * FRAMES).tolist()
