"""`doctor` holds Winograd's convolution against torch's own."""

import pytest
import torch

from mirrorlab.t2i.ops.convolutions import convolve
from mirrorlab.train.doctor import gradients
from mirrorlab.training.kernels.winograd import Winograd


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_sound_kernel_passes(compiled_winograd, precision):
    assert gradients._winograd(precision).passed


@pytest.mark.parametrize("method", ["convolve", "convolve_transposed", "kernel_gradient"])
def test_a_fault_of_a_thousandth_is_found_and_has_a_way_out(compiled_winograd, method, cli, monkeypatch):
    sound = getattr(Winograd, method)
    monkeypatch.setattr(Winograd, method, lambda *given: 1.001 * sound(*given))
    monkeypatch.setattr(Winograd, "pays", lambda self: True)

    def step(*_):
        kernel = torch.ones(16, 16, 3, 3, requires_grad=True)
        loss = convolve(torch.ones(torch.get_num_threads(), 16, 8, 8), kernel, None, 1).mean()
        return gradients.Step({"mean": loss.item()}, [{"kernel": torch.autograd.grad(loss, kernel)[0]}])

    monkeypatch.setattr(gradients, "_stage_step", step)
    monkeypatch.setattr(gradients, "_inception_step", step)
    done = cli("doctor", "--device", "cpu")
    assert done.code == 1
    assert "WRONG Winograd" in done.out and "is right with --set winograd=false" in done.out


def test_the_reference_step_never_takes_the_kernel(by_winograd):
    arguments = torch.ones(2, 16, 8, 8), torch.ones(16, 16, 3, 3, requires_grad=True), None, 1
    with gradients._plain_kernels():
        convolve(*arguments)
    assert not by_winograd
    convolve(*arguments)
    assert by_winograd
