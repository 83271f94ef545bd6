import copy

import pytest
import torch

from mirrorlab.shared_encoders.stem import Stem, speed_up_stem


@pytest.mark.parametrize("sides", [(12, 8), (9, 8)])
def test_the_gradient_equals_torchs_own(sides):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(3, 5, 7, 2, 3).requires_grad_(False)
    speed_up_stem(fast := copy.deepcopy(plain))
    images = torch.randn(2, 3, *sides, requires_grad=True)
    assert isinstance(fast, Stem)
    torch.testing.assert_close(*(torch.autograd.grad(layer(images).square().sum(), images) for layer in (plain, fast)))
