"""The style in which to describe an image (StyleNet)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from mirrorlab.caption.captioner import Caption
from mirrorlab.common.errors import unknown
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.loading.join import PLAIN_STYLE
from mirrorlab.corpus.scenes import following
from mirrorlab.runs.conditioning.captioner import CaptionerExtras, Extract
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.cache import FeatureLookup


class Style(CaptionerExtras):
    need = "style"
    percent_of = "captions in the style asked for that name every object"

    def prepare(self, train: Sequence[Example]) -> None:
        if not self.run.holds("captioner"):
            styles = (style for example in train for style in example.extras.styles)
            self.learn_names(styles, self.settings.caption.styles, "caption.styles")

    def style_for(self, example: Example, row: int) -> str:
        """Each of the example's own in turn."""
        known = self.run.index.names
        styles = [style for style in example.extras.styles if style in known] or known
        return styles[row % len(styles)]

    def _in_styles(self, image: ImageFeatures, styles: Sequence[str]) -> ImageFeatures:
        known = self.run.index.names
        for style in set(styles) - set(known):
            raise unknown("style", style, known)
        return replace(image, style=torch.tensor([*map(known.index, styles)], device=image.regions.device))

    def features(self, cached: Callable[[bool], FeatureLookup], examples: Sequence[Example]) -> FeatureLookup:
        plain = cached(False)
        return FeatureLookup(
            lambda rows: self._in_styles(plain.at(rows), [self.style_for(examples[row], row) for row in rows]),
            plain.prefetch,
        )

    def training_captions(
        self, image: ImageFeatures, examples: Sequence[Example], part: slice, rng: np.random.Generator
    ) -> tuple[ImageFeatures, list[str]]:
        """One for each example, in its own style."""
        chosen = [(example, rng.integers(len(example.captions))) for example in examples]
        styles = [example.extras.styles[number] for example, number in chosen[part]]
        return self._in_styles(image, styles), [example.captions[number] for example, number in chosen]

    def from_user(self, image: ImageFeatures, given: Sequence[Extras], extract: Extract) -> ImageFeatures:
        known = self.run.index.names
        usual = PLAIN_STYLE if PLAIN_STYLE in known else known[0]
        return self._in_styles(image, [extras.styles[0] if extras.styles else usual for extras in given])

    def follows(self, said: Sequence[Caption], examples: Sequence[Example], rows: Sequence[int]) -> float:
        styles = map(self.style_for, examples, rows)
        return fmean(map(following.styled, (one.text for one in said), examples, styles))

    def shuffled(self, image: ImageFeatures) -> tuple[ImageFeatures, str]:
        assert image.style is not None
        return replace(image, style=image.style.roll(1)), "asked in another image's style"
