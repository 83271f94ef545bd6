"""CMMD, density and coverage against their definitions."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mirrorlab.eval import images


@pytest.fixture
def sets():
    random = np.random.default_rng(0)
    return random.normal(0.4, 1, (70, 12)), random.normal(0, 1, (50, 12))


def test_cmmd_equals_its_definition(sets):
    ours, theirs = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in sets)

    def kernel(first, second):
        return np.exp(-cdist(first, second, "sqeuclidean") / 200).mean()

    expected = 1000 * (kernel(ours, ours) + kernel(theirs, theirs) - 2 * kernel(ours, theirs))
    score = images.cmmd(*sets)
    assert score.value == pytest.approx(expected, rel=1e-9)
    assert score.interval[0] < expected < score.interval[1]
    assert images.cmmd(sets[1], sets[1]).value == pytest.approx(0, abs=1e-9)


def test_the_interval_of_cmmd_is_as_wide_as_its_spread():
    random = np.random.default_rng(1)
    scores = [images.cmmd(random.normal(0.5, 1, (200, 8)), random.normal(0, 1, (200, 8))) for _ in range(100)]
    half = np.mean([score.interval[1] - score.value for score in scores])
    assert half == pytest.approx(1.96 * np.std([score.value for score in scores]), rel=0.2)


def test_density_and_coverage_equal_their_definitions(sets):
    ours, theirs = sets
    inside = cdist(theirs, ours) < np.sort(cdist(theirs, theirs))[:, 5, None]
    density, coverage = images.density_coverage(ours, theirs)
    assert (density.value, coverage.value) == pytest.approx((inside.sum() / 5 / 70, inside.any(axis=1).mean()))


def test_cmmd_on_another_network_than_the_papers_says_so(clip_folder, draw):
    scores = images.score_images(draw(4), draw(4, seed=1), "cmmd", network="clip", weights=clip_folder)
    assert list(scores) == ["cmmd_clip"]
