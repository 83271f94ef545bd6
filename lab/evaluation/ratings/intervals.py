"""An interval for a share of answers that are not independent: raters give many, and images get several."""

from collections.abc import Hashable, Sequence

import numpy as np

LEVEL = 0.975
METHOD = "Wilson, at the effective number of answers, clustered by rater and by question"


def _variance(residuals: np.ndarray, clusters: Sequence[Hashable]) -> float:
    """Of a weighted mean, where only the clusters are independent of each other."""
    numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(clusters))}
    sums = np.bincount([numbers[cluster] for cluster in clusters], residuals)
    return float(len(sums) / (len(sums) - 1) * (sums**2).sum()) if len(sums) > 1 else 0.0


def wilson(share: float, count: float) -> tuple[float, float]:
    from scipy.special import ndtri

    pull = float(ndtri(LEVEL)) ** 2 / count
    centre = share + pull / 2
    half = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return min(share, max(0.0, (centre - half) / (1 + pull))), max(share, min(1.0, (centre + half) / (1 + pull)))


def clustered_share(
    hits: Sequence[bool], weights: Sequence[float], raters: Sequence[Hashable], questions: Sequence[Hashable]
) -> tuple[float, tuple[float, float]]:
    """The weighted share of hits, and its 95% interval. With one rater, that speaks for this rater alone.

    A bootstrap over raters is too narrow for the handful that a lab can find, and has no width when all agree.
    """
    from scipy.special import ndtri, stdtrit

    weight = np.asarray(weights) / sum(weights)
    share = float(np.average(hits, weights=weights))
    residuals = weight * (np.asarray(hits) - share)
    by_rater, by_question, alone = (_variance(residuals, one) for one in (raters, questions, range(len(hits))))
    variance = max(by_rater, by_question, by_rater + by_question - alone)
    count = 1 / float((weight**2).sum())
    if variance > 0 and 0 < share < 1:
        count = min(count, share * (1 - share) / variance)
    if (people := len(set(raters))) > 1:  # a few raters say little about how much raters differ
        count *= float(ndtri(LEVEL) / stdtrit(people - 1, LEVEL)) ** 2
    return share, wilson(share, count)
