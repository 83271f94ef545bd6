import shutil
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from mirrorlab.training.kernels import winograd
from mirrorlab.training.kernels.winograd import Winograd, trains_in_fp32_on_cpu

FITS = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() == "AVX2" and bool(shutil.which("gcc"))
RESNET = Winograd((12, 64, 24, 24), (12, 64, 24, 24), 3, 1, 1)


def apart(found, expected):
    assert found.shape == expected.shape
    return ((found - expected).norm() / expected.norm()).item()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    form=st.sampled_from([(3, 1, 0), (3, 1, 1), (3, 1, 2), (4, 1, 1), (4, 1, 2), (4, 2, 1)]),
    sides=st.tuples(st.integers(4, 35), st.integers(4, 35)),
    channels=st.tuples(st.sampled_from([16, 48]), st.sampled_from([16, 32])),
    images=st.integers(3, 5),
    threads=st.integers(1, 3),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_it_equals_the_convolution_and_both_gradients(
    compiled_winograd, form, sides, channels, images, threads, layout
):
    side, stride, padding = form
    random = torch.Generator().manual_seed(0)
    shapes = (images, channels[0], *sides), (channels[1], channels[0], side, side)
    inputs, kernel = (torch.randn(shape, generator=random).contiguous(memory_format=layout) for shape in shapes)
    bias = torch.randn(channels[1], generator=random)
    exact = [tensor.double().requires_grad_() for tensor in (inputs, kernel)]
    outputs = F.conv2d(*exact, bias.double(), stride, padding)
    gradient = torch.randn(outputs.shape, generator=random)
    method = Winograd(inputs.shape, outputs.shape, side, stride, padding)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        found = (
            method.convolve(inputs, method.transformed(kernel), bias),
            method.convolve_transposed(gradient, method.transformed(kernel, transposed=True)),
            method.kernel_gradient(inputs, gradient),
        )
    finally:
        torch.set_num_threads(before)
    assert max(map(apart, found, (outputs, *torch.autograd.grad(outputs, exact, gradient.double())))) < 3e-6


def test_a_number_that_is_not_finite_is_passed_on(compiled_winograd):
    inputs = torch.ones(RESNET.inputs)
    inputs[3, 5, 7, 9] = torch.nan
    lost = RESNET.convolve(inputs, RESNET.transformed(torch.ones(64, 64, 3, 3))).isnan()
    assert lost[3, :, 6:9, 8:11].all() and not lost[:3].any()


@pytest.mark.skipif(not FITS, reason="needs Linux, AVX2 and gcc")
def test_it_serves_only_what_it_can_compute_sooner(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert RESNET.pays()
    assert not Winograd((12, 3, 96, 96), (12, 64, 96, 96), 3, 1, 1).pays()
    assert not Winograd((12, 64, 24, 24), (12, 128, 12, 12), 3, 2, 1).pays()
    assert not Winograd((1, 64, 240, 240), (1, 64, 240, 240), 3, 1, 1).pays()  # a thread would have no image


def test_without_a_compiler_torch_serves(monkeypatch):
    monkeypatch.setattr(winograd, "COMPILER", ("no-such-compiler",))
    monkeypatch.setattr(winograd, "library", winograd.library.__wrapped__)
    assert not RESNET.pays()


def test_it_is_for_training_in_fp32_alone():
    maps = torch.ones(1)
    assert trains_in_fp32_on_cpu(maps) and not trains_in_fp32_on_cpu(maps.double())
    for context in (torch.no_grad(), torch.autocast("cpu")):
        with context:
            assert not trains_in_fp32_on_cpu(maps)
