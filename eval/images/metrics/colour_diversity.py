"""How much images differ in colour. A generator that draws alike images for unlike captions scores below real ones."""

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs, spread
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.eval.score import Score, Scores

LEVELS = 4  # of each colour channel
MOST_IMAGES = 2000


def _histogram(image: ImageInput) -> np.ndarray:
    levels = np.asarray(as_rgb(image)).reshape(-1, 3) // (256 // LEVELS)
    return np.bincount(np.ravel_multi_index(levels.T, (LEVELS,) * 3), minlength=LEVELS**3) / len(levels)


def _diversity(images: ImageSet) -> float:
    """The mean over pairs of images of the share of pixels that their colour histograms do not have in common."""
    if len(images) < 2:
        raise InputError("It compares images with each other, so it needs at least two.")
    histograms = np.stack([_histogram(images.images[row]) for row in spread(range(len(images)), MOST_IMAGES)])
    apart = sum(np.abs(histograms - one).sum() / 2 for one in histograms)
    return float(apart / (len(histograms) * (len(histograms) - 1)))


def compute(inputs: ScoringInputs, network: None) -> Scores:
    real = inputs.reference.images
    stated = {"bins": LEVELS**3, "generated": min(len(inputs.generated), MOST_IMAGES)}
    return {"colour_diversity": Score(_diversity(inputs.generated), stated, None, _diversity(real) if real else None)}
