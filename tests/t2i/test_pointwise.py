import pytest
import torch
import torch.nn.functional as F

from mirrorlab.t2i.ops.pointwise import LeakyReLU, affine


@pytest.mark.parametrize(("channels", "side"), [(16, 16), (24, 10), (16, 4), (200, 4)])
def test_a_modulated_activation_equals_torchs_own(channels, side):
    torch.manual_seed(0)
    features, outer = torch.randn(2, 3, side, side, channels).bfloat16().movedim(-1, 2)
    inputs = [tensor.requires_grad_() for tensor in (features, *torch.randn(2, 3, channels, 1, 1).bfloat16())]
    exact = [tensor.detach().float().requires_grad_() for tensor in inputs]
    ours = LeakyReLU()(affine(*inputs))
    theirs = F.leaky_relu(exact[0] * exact[1] + exact[2], 0.2)
    got = ours, *torch.autograd.grad(ours, inputs, outer)
    for one, other in zip(got, (theirs, *torch.autograd.grad(theirs, exact, outer.float())), strict=True):
        assert (one - other).norm() < 0.01 * other.norm()
