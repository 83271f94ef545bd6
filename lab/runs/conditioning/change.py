"""A later image of the same view, whose difference is to be described (DUDA)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import torch

from mirrorlab.caption.captioner import Caption
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.scenes import following
from mirrorlab.runs.conditioning.captioner import CaptionerExtras, Extract
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.cache import FeatureLookup, Rows


class Change(CaptionerExtras):
    need = "change"
    percent_of = "captions that name the change and its object, word for word"

    def features(self, cached: Callable[[bool], FeatureLookup], examples: Sequence[Example]) -> FeatureLookup:
        before = cached(False)
        after = cached(True)

        def prefetch(rows: Rows) -> None:
            before.prefetch(rows)
            after.prefetch(rows)

        return FeatureLookup(lambda rows: _joined(before.at(rows), after.at(rows)), prefetch)

    def from_user(self, image: ImageFeatures, given: Sequence[Extras], extract: Extract) -> ImageFeatures:
        later = [extras.after for extras in given if extras.after]
        if len(later) < len(given):
            raise InputError('This captioner compares two images. Name the later with --given: {"after": "FILE"}.')
        return _joined(image, extract(later))

    def for_timing(self, image: ImageFeatures) -> ImageFeatures:
        return _joined(image, image)

    def follows(self, said: Sequence[Caption], examples: Sequence[Example], rows: Sequence[int]) -> float:
        return fmean(map(following.change_named, (one.text for one in said), examples))

    def shuffled(self, image: ImageFeatures) -> tuple[ImageFeatures, str]:
        before, after = image.regions.chunk(2, dim=1)
        return replace(image, regions=torch.cat([before, after.roll(1, 0)], dim=1)), "with another later image"


def _joined(before: ImageFeatures, after: ImageFeatures) -> ImageFeatures:
    return replace(before, regions=torch.cat([before.regions, after.regions], dim=1))
