"""How much images differ from each other, by LPIPS: Zhang et al. 2018."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from mirrorlab.common.errors import InputError, log
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import mean_interval, numbered
from mirrorlab.eval.images.features import with_progress
from mirrorlab.eval.images.inputs.pairing import sample_group
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.lpips import Lpips
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.eval.score import Score, Scores

SMALLEST = 32
MOST_IMAGES = 4000


def lpips_diversity(network: Lpips, images: Sequence[ImageInput], groups: Sequence[Hashable] | None = None) -> Score:
    """The mean distance between images of one group, such as one caption's, averaged over the groups; without
    groups, between any two.

    All such pairs count. Beyond MOST_IMAGES images, a seeded sample of that many is taken.
    """
    if groups is not None and len(groups) != len(images):
        raise InputError(f"LPIPS diversity has {len(images)} images but {len(groups)} groups.")
    chosen = _choose_groups(np.zeros(len(images), int) if groups is None else numbered(groups), MOST_IMAGES, seed=0)
    size = as_rgb(images[chosen[0][0]]).size
    if min(size) < SMALLEST:
        raise InputError(f"LPIPS needs images of at least {SMALLEST} px, not {min(size)}.")
    if max(size) > limits.LPIPS_SIZE:
        raise InputError(f"LPIPS takes images of at most {limits.LPIPS_SIZE:,} px, not {max(size):,}.")
    each = with_progress(chosen, "LPIPS", "captions")
    means = np.array([network.mean_distance([images[row] for row in rows], size) for rows in each])
    stated = {
        **network.protocol,
        "size": list(size),
        "generated": len(images),
        "pairs": sum(math.comb(len(rows), 2) for rows in chosen),
        "between": "any two images" if groups is None else "images of one caption",
    }
    return Score(float(means.mean()), stated, mean_interval(means, low=0))


def _choose_groups(groups: np.ndarray, most: int, seed: int) -> list[np.ndarray]:
    """The rows of groups of two or more, with at most `most` rows in all."""
    order = np.random.default_rng(seed).permutation(len(groups))
    members: dict[int, list[int]] = {}
    for row in order:
        members.setdefault(groups[row], []).append(row)
    several = [rows for rows in members.values() if len(rows) > 1]
    if not several:
        raise InputError("LPIPS diversity needs at least two images of one caption; generate with --count 2.")
    each = len(groups) if sum(map(len, several)) <= most else max(2, most // len(several))
    return [np.sort(rows[:each]) for rows in several[: most // 2]]


def compute(inputs: ScoringInputs, network: Lpips) -> Scores:
    """The plain name is for several images of each caption. A few captions that repeat by chance do not earn it."""
    name = "lpips" if network.name == "alex" else f"lpips_{network.name}"
    if inputs.repeated:
        return {name: lpips_diversity(network, *inputs.repeated())}
    groups = [sample_group(name) for name in inputs.generated.names]
    if inputs.pairing:
        for pair in inputs.pairing.pairs:
            groups[pair.image] = pair.caption
    alone = sum(count == 1 for count in Counter(groups).values())
    if 2 * alone < len(groups):
        return {name: lpips_diversity(network, inputs.generated.images, groups)}
    log.info(
        "Most captions have one image, so %s_across compares images of different captions. For the diversity of one "
        "caption's images, generate with --count 4.",
        name,
    )
    return {f"{name}_across": lpips_diversity(network, inputs.generated.images)}
