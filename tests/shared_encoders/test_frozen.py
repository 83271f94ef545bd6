import copy

import pytest
import torch
from torch import nn

from mirrorlab.shared_encoders.frozen import FrozenConvolution, Stem, speed_up_convolutions


def compare(sides):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 16, 7, 2, 3), nn.Conv2d(16, 32, 3, 1, 1), nn.Conv2d(32, 16, 3, bias=False))
    speed_up_convolutions(fast := copy.deepcopy(plain.requires_grad_(False)))
    assert [type(layer) for layer in fast] == [Stem, FrozenConvolution, FrozenConvolution]
    assert fast.state_dict().keys() == plain.state_dict().keys()
    images = torch.randn(4, 3, *sides, requires_grad=True)
    results = [network(images) for network in (plain, fast)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), images) for result in results))


@pytest.mark.parametrize("sides", [(12, 8), (9, 8)])
def test_features_and_gradient_equal_torchs_own(sides):
    compare(sides)


@pytest.mark.parametrize(("sides", "layers"), [((12, 8), 3), ((30, 22), 3), ((9, 8), 2)])
def test_also_by_winograds_method(sides, layers, by_winograd):
    compare(sides)
    assert len(by_winograd) == 2 * layers
