import pytest
import torch
from torch import nn

from mirrorlab.t2i.ops.normalisation import BatchNorm


def outcome(layer, features, slope):
    """The result, both orders of gradient, and what the layer has learned."""
    features = features.clone().requires_grad_()
    result = layer(features)
    first = torch.autograd.grad(result, [features, *layer.parameters()], slope, create_graph=True)
    (second,) = torch.autograd.grad((first[0] * features.detach().sin()).sum(), features)
    return [result, *first, second, *layer.buffers()]


@pytest.mark.parametrize("scaled", [True, False])
def test_a_large_map_is_normalised_as_in_double_precision(scaled):
    random = torch.Generator().manual_seed(0)
    features, slope = (torch.randn(8, 256, 192, 8, generator=random).movedim(-1, 1) + 0.5 for _ in range(2))
    features = features + torch.linspace(0, 2, 192)
    ours, exact = BatchNorm(8), nn.BatchNorm2d(8).double()
    if not scaled:  # as in TAC-GAN
        ours.weight = exact.weight = None
    for weight in ours.parameters():
        nn.init.normal_(weight, 1, 0.3, generator=random)
    exact.load_state_dict(ours.state_dict())
    pairs = zip(outcome(ours, features, slope), outcome(exact, features.double(), slope.double()), strict=True)
    errors = [((found - wanted).double().norm() / wanted.double().norm()).item() for found, wanted in pairs]
    assert errors[0] < 5e-7
    assert max(errors) < 1e-3
