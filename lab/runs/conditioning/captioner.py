"""What a captioner is conditioned on. The plain class is the default, and the interface."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import ClassVar

import numpy as np

from mirrorlab.caption.captioner import Caption
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras, Region
from mirrorlab.corpus.io.sources import ImageSource
from mirrorlab.corpus.scenes.faithfulness import judge_captions, things_of
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.runs.conditioning.base import Conditioning
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.cache import FeatureLookup

Extract = Callable[[Sequence[ImageSource]], ImageFeatures]


class CaptionerConditioning(Conditioning):
    """An image, and nothing else."""

    finds_regions: ClassVar[bool] = False  # it gives a phrase for each region, in place of one caption
    oracle_figure: ClassVar[str] = "oracle_objects"  # the name of `follows` in validation

    def features(self, cached: Callable[[bool], FeatureLookup], examples: Sequence[Example]) -> FeatureLookup:
        """What the captioner reads of a split. `cached(True)` gives the features of the examples' later images."""
        return cached(False)

    def training_captions(
        self, image: ImageFeatures, examples: Sequence[Example], part: slice, rng: np.random.Generator
    ) -> tuple[ImageFeatures, list[str]]:
        """`caption.captions` of each example's captions, from a random one onward. `image` is of the `part` only."""
        chosen = []
        for example in examples:
            own = [*filter(has_words, example.captions)]
            first = rng.integers(len(own))
            chosen += [own[(first + number) % len(own)] for number in range(self.settings.caption.captions)]
        return image, chosen

    def from_user(self, image: ImageFeatures, given: Sequence[Extras], extract: Extract) -> ImageFeatures:
        """What the captioner reads of a user's images. `extract` takes further ones through the backbone."""
        return image

    def for_timing(self, image: ImageFeatures) -> ImageFeatures:
        """Something of the shape that the captioner reads."""
        return image

    def follows(self, said: Sequence[Caption], examples: Sequence[Example], rows: Sequence[int]) -> float:
        """The share of captions that the oracle accepts. `rows` are the examples' positions in their split."""
        return fmean(judge_captions([one.text for one in said], map(things_of, examples))["caption_objects"])

    def true_regions(self, example: Example) -> Sequence[Region]:
        """Those against which the regions that it finds are scored."""
        return example.extras.regions

    def style_for(self, example: Example, row: int) -> str | None:
        """In which a held-out image is described."""
        return None


class CaptionerExtras(CaptionerConditioning):
    """An image with an extra input."""

    need: ClassVar[str]
    oracle_figure = "oracle_given"
    percent_of: ClassVar[str]  # what `follows` counts

    def shuffled(self, image: ImageFeatures) -> tuple[ImageFeatures, str]:
        """The control, which a captioner that ignores its extra input would score as well on; and its description."""
        return image.each(lambda tensor: tensor.roll(1, 0)), "of another image"
