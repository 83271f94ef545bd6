import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from mirrorlab.t2i.ops.spectral_norm import normalised_together, spectral_norm, spectral_norms_in


def network(normalise):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 4), nn.Conv2d(8, 5, 1), nn.Linear(3, 1)
    return nn.Sequential(*(normalise(layer.double()) for layer in layers)).to(memory_format=torch.channels_last)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("depth", [2, 3], ids=["the last layer has no gradient", "all layers"])
def test_training_equals_that_under_torchs_own(together, depth):
    ours, torchs = network(spectral_norm), network(parametrizations.spectral_norm)
    images = torch.randn(2, 3, 6, 6, dtype=torch.float64, requires_grad=True)
    for trained in (ours, torchs):
        optimiser = torch.optim.SGD(trained.parameters(), 0.05)
        for _ in range(3):
            with normalised_together(spectral_norms_in(trained)) if together else nullcontext():
                outputs = [images]
                for layer in trained:
                    outputs.append(layer(outputs[-1]).tanh())
            (slope,) = torch.autograd.grad(outputs[depth].sum(), images, create_graph=True)
            (outputs[depth].square().sum() + slope.square().sum()).backward()
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close(ours.state_dict(), torchs.state_dict())
    torch.testing.assert_close(copy.deepcopy(ours).eval()(images), torchs.eval()(images))
