import pytest
import torch

from mirrorlab.caption.familiarity import Familiar

SCALES = torch.tensor([10.0, 5.0, *[0.1] * 78])


def features(count, seed):
    return 3 + SCALES * torch.randn(count, len(SCALES), generator=torch.Generator().manual_seed(seed))


def test_the_distance_is_mahalanobis_where_the_axes_suffice():
    training, others = features(400, 0)[:, :6].double(), features(9, 1)[:, :6].double()
    centred = others - training.mean(dim=0)
    expected = (centred @ training.T.cov(correction=0).inverse() * centred).sum(dim=1)
    torch.testing.assert_close(Familiar.fit(training, others).distance(others), expected)


@pytest.mark.parametrize("count", [12, 1000])
def test_it_marks_about_one_in_a_hundred_of_its_own_kind_and_all_that_leave_its_axes(count):
    familiar = Familiar.fit(features(count, 0), features(2000, 1))
    assert 5 <= sum(familiar.excludes(features(2000, 2))) <= 40
    assert all(familiar.excludes(features(50, 3) + torch.tensor([0, 0, *[0.3] * 78])))


def test_images_that_are_all_alike_give_a_finite_limit():
    familiar = Familiar.fit(torch.ones(3, 5), torch.ones(8, 5))
    assert familiar.excludes(torch.stack([torch.ones(5), torch.zeros(5)])) == [False, True]
