"""The plain functions on arrays, against their definitions and against torch-fidelity."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from torch_fidelity import metric_isc, metric_kid, metric_prc

from mirrorlab.common.errors import InputError
from mirrorlab.eval import images
from mirrorlab.eval.images import arrays
from mirrorlab.eval.images.metrics.lpips import _choose_groups
from mirrorlab.eval.images.metrics.swd import laplacian_pyramid


def normal(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width))


@pytest.fixture(params=[arrays.BLOCK_VALUES, 500], ids=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", request.param)


def test_frechet_distance_equals_the_formula(any_blocks):
    a, b = normal(200, 12) @ normal(12, 12, 5), normal(150, 12, 1) + 0.3
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert images.frechet_distance(a, b).value == pytest.approx(expected, rel=1e-9)


@given(st.integers(2, 40), st.integers(2, 40), st.integers(1, 20), st.sampled_from([1e-9, 1.0, 1e6]))
def test_frechet_distance_is_the_same_from_statistics_in_either_order_and_at_any_scale(n, m, width, scale):
    a, b = normal(n, width), 2 * normal(m, width, 1)
    value = images.frechet_distance(a, b).value
    from_statistics = images.frechet_distance(images.FidStatistics.of(scale * b), images.FidStatistics.of(scale * a))
    assert from_statistics.value / scale**2 == pytest.approx(value, rel=1e-6)
    assert images.frechet_distance(a, a[::-1]).value == 0


@pytest.mark.parametrize(
    ("measure", "count", "width"),
    [
        (images.frechet_distance, 300, 8),
        (images.frechet_distance, 40, 64),
        (partial(images.kernel_distance, subsets=1), 100, 8),
    ],
)
def test_intervals_cover_the_mean_of_repeated_draws(measure, count, width):
    scores = [measure(1.3 * normal(count, width, 2 * n) + 0.5, normal(count, width, 2 * n + 1)) for n in range(400)]
    values, (low, high) = np.array([s.value for s in scores]), np.array([s.interval for s in scores]).T
    assert ((low <= values.mean()) & (values.mean() <= high)).mean() >= 0.9
    assert (high - low).mean() < 1.5 * 2 * 1.96 * values.std()


@pytest.mark.parametrize(("subsets", "size"), [(100, 40), (3, 10)])
def test_kernel_distance_equals_torch_fidelity(any_blocks, subsets, size):
    a, b = normal(90, 16), normal(70, 16, 1) + 0.4
    options = {"kid_subsets": subsets, "kid_subset_size": size, "verbose": False}
    expected = metric_kid.kid_features_to_metric(torch.tensor(a), torch.tensor(b), **options)
    ours = images.kernel_distance(a, b, subsets=subsets, subset_size=size)
    assert ours.value == pytest.approx(expected["kernel_inception_distance_mean"], rel=1e-9)


def test_inception_score_equals_torch_fidelity():
    logits = 3 * normal(203, 20)
    expected = metric_isc.isc_features_to_metric(torch.tensor(logits))["inception_score_mean"]
    assert images.inception_score(logits).value == pytest.approx(expected, rel=1e-9)


def test_precision_and_recall_equal_torch_fidelity(any_blocks):
    a, b = 0.6 * normal(90, 6), normal(70, 6, 1)
    expected = metric_prc.calculate_precision_recall_full(torch.tensor(a), torch.tensor(b))
    precision, recall = images.precision_recall(a, b)
    assert (precision.value, recall.value) == pytest.approx(expected)
    assert precision.value > 0.9 > 0.7 > recall.value


def test_r_precision_is_the_mean_over_every_draw_of_negatives(any_blocks):
    texts, labels = normal(12, 3), [0, 1, 2] * 4
    seen = texts + normal(12, 3, 1)
    cosines = arrays.unit(seen) @ arrays.unit(texts).T
    hits = [
        cosines[row, row] > cosines[row, list(drawn)].max()
        for row in range(12)
        for drawn in itertools.combinations([n for n in range(12) if labels[n] != labels[row]], 3)
    ]
    assert images.r_precision(seen, texts, labels, negatives=3).value == pytest.approx(100 * np.mean(hits))


def test_r_precision_gives_chance_to_a_judge_that_sees_nothing():
    assert images.r_precision(np.zeros((120, 8)), normal(120, 8)).value == pytest.approx(1)


def test_a_copy_of_the_own_caption_is_no_negative():
    texts = np.tile(normal(100, 8), (3, 1))
    assert images.r_precision(texts, texts + 1e-7 * normal(300, 8), range(300)).value == pytest.approx(100)


def test_vs_similarity_is_the_mean_cosine():
    assert images.vs_similarity([[1, 0], [0, 2]], [[3, 0], [1, 0]]).value == pytest.approx(0.5)


def test_gan_train_falls_with_lost_classes_and_gan_test_with_lost_quality():
    centres, labels = 3 * normal(4, 10), np.arange(200) % 4
    train, test = ((centres[labels] + normal(200, 10, seed), labels) for seed in (1, 2))
    half = images.classifier_scores((centres[labels % 2] + normal(200, 10, 3), labels % 2), train, test)
    noisy = images.classifier_scores((centres[labels] + 8 * normal(200, 10, 3), labels), train, test)
    assert [half[name].value for name in ("gan_base", "gan_train", "gan_test")] == pytest.approx([100, 50, 100], abs=2)
    assert noisy["gan_test"].value < 75 < 90 < noisy["gan_train"].value


def test_swd_is_zero_for_one_set_and_finds_noise_at_the_finest_level(draw):
    real, other = draw(16), draw(16, seed=1)
    grain = np.random.default_rng(0).integers(-20, 20, (16, 64, 64, 3))
    noisy = (np.stack(other) + grain).clip(0, 255).astype(np.uint8)
    assert images.sliced_wasserstein(real, real)["swd"].value == 0
    clean, spoilt = images.sliced_wasserstein(other, real), images.sliced_wasserstein(noisy, real)
    assert list(clean) == ["swd", "swd_64", "swd_32", "swd_16"]
    assert spoilt["swd_64"].value > 2 * clean["swd_64"].value
    assert spoilt["swd_16"].value == pytest.approx(clean["swd_16"].value, rel=0.2)


def test_the_pyramid_equals_opencv():
    cv2 = pytest.importorskip("cv2")
    pixels = np.random.default_rng(0).uniform(0, 255, (32, 32, 3)).astype(np.float32)
    detail, rest = laplacian_pyramid(pixels)
    np.testing.assert_allclose(rest, cv2.pyrDown(pixels), atol=1e-3)
    np.testing.assert_allclose(detail, pixels - cv2.pyrUp(rest), atol=1e-3)


@given(st.lists(st.integers(0, 3), min_size=5, max_size=20))
def test_lpips_pairs_are_all_pairs_within_groups(groups):
    chosen = _choose_groups(arrays.numbered(groups), 1000, seed=0)
    expected = [(a, b) for a, b in itertools.combinations(range(len(groups)), 2) if groups[a] == groups[b]]
    assert sorted(pair for rows in chosen for pair in itertools.combinations(rows.tolist(), 2)) == expected
    assert 2 <= sum(map(len, _choose_groups(arrays.numbered(groups), 4, seed=0))) <= 4


@pytest.mark.parametrize("measure", ["frechet_distance", "kernel_distance", "precision_recall", "vs_similarity"])
@pytest.mark.parametrize(
    ("other", "cause"), [(normal(9, 5), "two networks"), (np.full((9, 4), np.nan), "NaN"), (np.ones(9), "one row")]
)
def test_unfit_arrays_are_refused(measure, other, cause):
    with pytest.raises(InputError, match=cause):
        getattr(images, measure)(normal(9, 4), other)


def test_a_callers_protocol_is_merged_in():
    score = images.frechet_distance(normal(9, 4), normal(8, 4), protocol={"judge_in_training": True})
    assert score.protocol == {"generated": 9, "real": 8, "judge_in_training": True}


def test_input_sorted_by_class_scores_like_shuffled_input():
    logits = 20 * np.eye(10)[np.arange(5000) // 500]
    shuffled = np.random.default_rng(0).permutation(logits)
    assert images.inception_score(logits).value == pytest.approx(images.inception_score(shuffled).value, rel=0.01)
    assert images.inception_score(logits).value > 9.8


def test_r_precision_is_100_for_perfect_embeddings_and_about_1_for_random_ones():
    texts, others = np.random.default_rng(0).normal(size=(2, 2000, 32))
    labels = np.arange(2000) % 50
    assert images.r_precision(texts, texts, labels).value == pytest.approx(100)
    assert images.r_precision(others, texts, labels).value == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize(("count", "labels", "cause"), [(200, ["gull"] * 200, "one class"), (99, None, "only 98")])
def test_r_precision_explains_a_set_without_enough_negatives(count, labels, cause):
    texts = np.random.default_rng(0).normal(size=(count, 8))
    with pytest.raises(InputError, match=cause):
        images.r_precision(texts, texts, labels)
