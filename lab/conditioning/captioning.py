"""What a captioner is told beside the image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from mirrorlab.corpus.errors import unknown
from mirrorlab.corpus.examples import Example
from mirrorlab.shared_encoders.image import ImageFeatures


def with_after(before: ImageFeatures, after: ImageFeatures) -> ImageFeatures:
    return replace(before, regions=torch.cat([before.regions, after.regions], dim=1))


def with_styles(image: ImageFeatures, styles: Sequence[str], known: Sequence[str]) -> ImageFeatures:
    for style in set(styles) - set(known):
        raise unknown("style", style, known)
    return replace(image, style=torch.tensor([*map(known.index, styles)], device=image.regions.device))


def style_asked(example: Example, row: int, known: Sequence[str]) -> str:
    """In which a held-out image is described: each of its own in turn."""
    styles = [style for style in example.extras.styles if style in known] or known
    return styles[row % len(styles)]


def styled_lesson(
    image: ImageFeatures, examples: Sequence[Example], part: slice, known: Sequence[str], rng: np.random.Generator
) -> tuple[ImageFeatures, list[str]]:
    """One caption for each of the step's examples, and the `part`'s features with those captions' styles."""
    chosen = [(example, rng.integers(len(example.captions))) for example in examples]
    styles = [example.extras.styles[number] for example, number in chosen[part]]
    return with_styles(image, styles, known), [example.captions[number] for example, number in chosen]


def dense_lesson(
    image: ImageFeatures, examples: Sequence[Example], part: slice, each: int, rng: np.random.Generator
) -> tuple[ImageFeatures, list[str]]:
    """`each` phrases for each of the step's examples, and the `part`'s features with their boxes."""
    listed = [example.extras.regions for example in examples]
    chosen = [[regions[number] for number in np.resize(rng.permutation(len(regions)), each)] for regions in listed]
    boxes = torch.tensor([[region.box for region in regions] for regions in chosen[part]], device=image.regions.device)
    return replace(image, boxes=boxes), [region.label for regions in chosen for region in regions]
