import pytest
import torch

from mirrorlab.t2i.models.latent.code import PrincipalComponents, nested_dropout, split_code
from mirrorlab.t2i.models.latent.options import CodeSettings


def test_components_are_centred_uncorrelated_and_of_unit_mean_square():
    torch.manual_seed(0)
    blocks = [torch.randn(500, 4, 3) @ torch.randn(3, 6) + torch.randn(4, 1), 100 * torch.randn(500, 4, 2)]
    components = PrincipalComponents(4, 8, 5)
    assert components.fit(blocks) == pytest.approx(1)  # the data has rank 5
    code = components(blocks)
    covariance = code.flatten(0, 1).T.cov(correction=0)
    torch.testing.assert_close(code.mean(dim=0), torch.zeros(4, 5), atol=1e-4, rtol=0)
    torch.testing.assert_close(covariance, covariance.diag().diag(), atol=1e-4, rtol=0)
    assert code.square().mean().item() == pytest.approx(1, abs=1e-4)


def test_a_block_counts_the_same_in_any_unit():
    torch.manual_seed(0)
    first, second = torch.randn(2, 200, 1, 3) @ torch.randn(2, 1, 3, 3)
    codes = []
    for unit in (1, 1000):
        components = PrincipalComponents(1, 6, 2)
        components.fit([first, unit * second])
        codes.append(components([first, unit * second]).abs())
    torch.testing.assert_close(*codes, atol=1e-3, rtol=0)


def test_components_past_the_rank_stay_zero_also_for_unseen_images():
    torch.manual_seed(0)
    components = PrincipalComponents(1, 8, 12)
    components.fit([torch.randn(3, 1, 8)])
    code = components([torch.randn(5, 1, 8)])
    assert code[..., :2].all()
    assert not code[..., 2:].any()


def test_nested_dropout_takes_the_weakest_components_of_each_part():
    settings = CodeSettings(summary=8, semantic=0, grid=2, channels=4)
    whole, cells = split_code(nested_dropout(torch.ones(500, settings.width), settings, 0.75), settings)
    assert (whole.diff(dim=1) <= 0).all() and (cells.diff(dim=2) <= 0).all()
    assert set(whole.sum(dim=1).tolist()) == {3, 4, 5, 6, 7, 8}
    assert (cells == cells[:, :1]).all()
