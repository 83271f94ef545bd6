import numpy as np
import pytest
import torch

import mirrorlab
from mirrorlab.eval.images.features import FeatureExtractor, extract
from mirrorlab.evaluation.metrics.variety import copy_scores, near_pairs, variety_scores

REAL = np.array([[0.0], [2], [100], [104]])


@pytest.mark.parametrize(("labels", "between_real"), [("aabb", 3), ([None] * 4, 410 / 6), ("abcd", 410 / 6)])
def test_variety_is_a_share_of_the_distance_within_a_class_if_there_are_classes(labels, between_real):
    score = variety_scores(np.zeros((2, 1)), np.array([[1.0], [2]]), REAL, list(labels))["variety"]
    assert score.value == pytest.approx(1.5 / between_real)


def test_equal_real_images_give_no_variety():
    assert variety_scores(np.zeros((2, 1)), np.ones((2, 1)), np.full((4, 1), 0.1), [None] * 4) == {}


def test_noisy_and_mirrored_copies_are_found_among_new_images():
    rng = np.random.default_rng(0)
    training, held_out, generated = (rng.integers(5, 250, (n, 16, 16, 3), np.uint8) for n in (300, 20, 10))
    generated[3] = training[250] + rng.integers(5, size=(16, 16, 3), dtype=np.uint8)
    generated[7] = training[9, :, ::-1]
    network = FeatureExtractor(
        "pixels",
        {},
        lambda image: torch.tensor(np.array(image)).float(),
        lambda x: (x.flatten(1), None),
        torch.device("cpu"),
    )
    ours, theirs = near_pairs(
        network, training, *((one, extract(network, one).vectors) for one in (generated, held_out))
    )
    assert (ours[0].training == generated[7]).all()
    assert (ours[1].training == training[250]).all()
    copies = copy_scores(ours, theirs)["copies"]
    assert (copies.value, copies.real) == (20, 0)


def test_evaluate_gives_either_alone(trained):
    assert list(mirrorlab.evaluate(trained, metrics="variety", device="cpu", quiet=True)) == ["variety_small_judge"]
