"""An image to change so that it fits the text (ManiGAN, TAGAN)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.scenes.faithfulness import things_of
from mirrorlab.corpus.scenes.oracle import hear
from mirrorlab.corpus.scenes.shapes import Scene
from mirrorlab.corpus.vocabulary import detokenize, tokenize
from mirrorlab.runs.conditioning.generator import ExtraInput, GeneratorExtras, Pixels, other_scenes
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.base.extra_input import PromptInputs


class Edit(GeneratorExtras):
    need = "picture"
    edits = True

    def from_example(self, example: Example, caption: str, rng: np.random.Generator) -> tuple[str, Extras]:
        """The caption's first word among `t2i.generator.swaps` is replaced by another of them."""
        words = tokenize(caption)
        swaps = [word for word in self.settings.t2i.generator.swaps if not self.run.vocabulary.encode(word, 1).unknown]
        old = [word for word in words if word in swaps]
        new = [word for word in swaps if word not in words]
        if old and new:
            change = {old[0]: new[rng.integers(len(new))]}
            caption = detokenize([change.get(word, word) for word in words])
        return caption, example.extras

    def prompt_inputs(self, texts: Sequence[str], inputs: Sequence[ExtraInput], max_words: int) -> PromptInputs:
        plain = super().prompt_inputs(texts, inputs, max_words)
        if not (images := [one.image for one in inputs if one.image is not None]):
            return plain
        source = to_tensor(np.stack(images), self.components.device)
        empty = source.new_empty(0)
        reads_features = "trunk" in self.settings.generator.takes
        features = self.components.trained("trunk")(source) if reads_features else ImageFeatures([], empty, empty)
        described = [one.described for one in inputs if one.described is not None]
        return replace(plain, source=replace(features, images=source), described=described)

    @classmethod
    def follows(cls, images: Sequence[Pixels], examples: Sequence[Example], texts: Sequence[str]) -> list[bool]:
        return super().follows(images, [*map(cls.expected, examples, texts)], texts)

    @classmethod
    def expected(cls, example: Example, text: str) -> Example:
        """As a scene should look after the edit."""
        colours = {shape: colour for colour, shape in map(str.split, hear(text).names)}
        things = tuple(replace(thing, colour=colours.get(thing.shape, thing.colour)) for thing in things_of(example))
        return replace(example, image=Scene(example.id, things, 0))

    def shuffled(
        self, texts: Sequence[str], inputs: Sequence[ExtraInput]
    ) -> tuple[Sequence[str], Sequence[ExtraInput], str]:
        return [texts[row] for row in other_scenes(len(texts))], inputs, "with another image's text"
