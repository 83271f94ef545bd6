"""How much images differ from each other, by LPIPS: Zhang et al. 2018."""

from collections.abc import Hashable, Sequence

import numpy as np

from mirrorlab.corpus.errors import InputError
from mirrorlab.eval.images import limits
from mirrorlab.eval.images.arrays import Stated, mean_interval, numbered
from mirrorlab.eval.images.inputs.pairing import sample_group
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.networks.lpips import Lpips
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.eval.score import Score, Scores

SMALLEST = 32


def lpips_diversity(
    network: Lpips,
    images: Sequence[ImageInput],
    groups: Sequence[Hashable] | None = None,
    *,
    pairs: int = 2000,
    seed: int = 0,
    protocol: Stated = None,
) -> Score:
    """The mean distance between images of one group, such as one caption's; without groups, between any two.

    Every pair is used if there are at most `pairs`; else a seeded sample of them.
    """
    limits.check_range("pairs", pairs, 1, limits.LPIPS_PAIRS)
    if groups is not None and len(groups) != len(images):
        raise InputError(f"LPIPS diversity has {len(images)} images but {len(groups)} groups.")
    numbers = np.zeros(len(images), int) if groups is None else numbered(groups)
    first, second = _choose_pairs(numbers, pairs, seed)
    size = as_rgb(images[first[0]]).size
    if min(size) < SMALLEST:
        raise InputError(f"LPIPS needs images of at least {SMALLEST} px, not {min(size)}.")
    if max(size) > limits.LPIPS_SIZE:
        raise InputError(f"LPIPS takes images of at most {limits.LPIPS_SIZE:,} px, not {max(size):,}.")
    distances = network.distances([(images[a], images[b]) for a, b in zip(first, second, strict=True)], size)
    between = "any two pictures" if groups is None else "pictures of one caption"
    stated = {
        **network.protocol,
        "size": list(size),
        "generated": len(images),
        "pairs": len(first),
        "between": between,
    }
    # Pairs that share an image are not independent: count them by group, or give no interval.
    independent = groups is not None or len(images) >= 2 * len(first)
    interval = (
        mean_interval(distances, None if groups is None else numbered(numbers[first]), 0) if independent else None
    )
    return Score(float(distances.mean()), {**stated, **(protocol or {})}, interval)


def _choose_pairs(groups: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Number all pairs within groups without listing them, and draw from those numbers."""
    order = np.argsort(groups, kind="stable")
    partners = np.cumsum(np.bincount(groups))[groups[order]] - np.arange(len(order)) - 1  # later members of its group
    total = int(partners.sum())
    if not total:
        raise InputError("LPIPS diversity needs at least two images of one caption; generate with --count 2.")
    drawn = np.sort(np.random.default_rng(seed).choice(total, min(most, total), replace=False))
    ends = np.cumsum(partners)
    first = np.searchsorted(ends, drawn, side="right")
    return order[first], order[first + ends[first] - drawn]


def compute(inputs: ScoringInputs, network: Lpips) -> Scores:
    groups = [sample_group(name) for name in inputs.generated.names]
    for pair in inputs.pairing.pairs if inputs.pairing else ():
        groups[pair.image] = pair.caption
    several_per_caption = len(set(groups)) < len(groups)
    score = lpips_diversity(network, inputs.generated.images, groups if several_per_caption else None)
    return {"lpips" if network.name == "alex" else f"lpips_{network.name}": score}
