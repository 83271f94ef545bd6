import ctypes
import errno
import os
import signal
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from mirrorlab.training.kernels import winograd
from mirrorlab.training.kernels.winograd import Winograd

CAPABILITY = torch.backends.cpu.get_cpu_capability()
RESNET = Winograd((12, 64, 24, 24), (12, 64, 24, 24), 3, 1, 1)


def apart(found, expected):
    assert found.shape == expected.shape
    return ((found - expected).norm() / expected.norm()).item()


@pytest.fixture(scope="module", params=["AVX2", "AVX512"])
def each_register_width(request, compiled_winograd):
    if request.param not in ("AVX2", CAPABILITY):
        pytest.skip("needs AVX-512")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(winograd.INSTRUCTIONS, CAPABILITY, winograd.INSTRUCTIONS[request.param])
        patch.setattr(winograd, "library", cache(winograd.library.__wrapped__))
        yield


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    form=st.sampled_from([(3, 1, 0), (3, 1, 1), (3, 1, 2), (4, 1, 1), (4, 1, 2), (4, 2, 1)]),
    sides=st.tuples(st.integers(4, 35), st.integers(4, 35)),
    channels=st.tuples(st.sampled_from([16, 48]), st.sampled_from([16, 32])),
    images=st.integers(3, 5),
    threads=st.integers(1, 3),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_it_equals_the_convolution_and_both_gradients(
    each_register_width, form, sides, channels, images, threads, layout, dtype
):
    side, stride, padding = form
    random = torch.Generator().manual_seed(0)
    shapes = (images, channels[0], *sides), (channels[1], channels[0], side, side)
    inputs, kernel = (torch.randn(shape, generator=random).contiguous(memory_format=layout) for shape in shapes)
    inputs, bias = inputs.to(dtype), torch.randn(channels[1], generator=random)
    exact = [tensor.double().requires_grad_() for tensor in (inputs, kernel)]
    outputs = F.conv2d(*exact, bias.double(), stride, padding)
    gradient = torch.randn(outputs.shape, generator=random).to(dtype)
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
    assert [one.dtype for one in found] == [dtype, dtype, torch.float32]
    for ours, expected in zip(found, (outputs, *torch.autograd.grad(outputs, exact, gradient.double())), strict=True):
        assert apart(ours, expected) < (3e-6 if ours.dtype == torch.float32 else 3e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_number_that_is_not_finite_is_passed_on(compiled_winograd, dtype):
    inputs = torch.ones(RESNET.inputs, dtype=dtype)
    inputs[3, 5, 7, 9] = torch.nan
    lost = RESNET.convolve(inputs, RESNET.transformed(torch.ones(64, 64, 3, 3))).isnan()
    assert lost[3, :, 6:9, 8:11].all() and not lost[:3].any()


def test_it_serves_only_what_it_can_compute_sooner(compiled_winograd, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert RESNET.pays()
    assert not Winograd((12, 3, 96, 96), (12, 64, 96, 96), 3, 1, 1).pays()
    assert not Winograd((12, 64, 24, 24), (12, 128, 12, 12), 3, 2, 1).pays()
    assert not Winograd((1, 64, 240, 240), (1, 64, 240, 240), 3, 1, 1).pays()  # a thread would have no image


def test_without_a_compiler_torch_serves(monkeypatch):
    monkeypatch.setattr(winograd, "COMPILER", ("no-such-compiler",))
    monkeypatch.setattr(winograd, "library", winograd.library.__wrapped__)
    assert not RESNET.pays()


def test_it_is_for_training_alone_and_in_bf16_for_large_maps_alone(monkeypatch):
    monkeypatch.setattr(Winograd, "pays", lambda self: True)
    maps, large = torch.ones(1), Winograd((12, 64, 64, 64), (12, 64, 64, 64), 3, 1, 1)
    assert RESNET.serves(maps) and not RESNET.serves(maps.double())
    with torch.no_grad():
        assert not RESNET.serves(maps)
    for has_amx in (False, True):
        monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda has_amx=has_amx: has_amx)
        with torch.autocast("cpu"):
            assert (RESNET.serves(maps), large.serves(maps)) == (False, not has_amx)


def test_the_switch_forbids_it_and_notes_whether_it_served(compiled_winograd, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    maps = torch.ones(1)
    with winograd.switched(True) as outer:
        with winograd.switched(False) as inner:
            assert not RESNET.serves(maps)
        assert (inner.served, outer.served) == (False, None)
        assert RESNET.serves(maps) and outer.served
        monkeypatch.setattr(winograd, "library", lambda: None)
        assert not RESNET.serves(maps) and outer.served is False


STAND_IN = """
import os, signal, sys
assert os.getpgid(0) != os.getpgid(os.getppid())
os.kill(os.getpid(), signal.SIGINT)
os.kill(os.getpid(), signal.SIGTERM)
open(sys.argv[-1], "wb").write(b"compiled")
"""


@pytest.fixture
def signalled_compiler(compiled_winograd, monkeypatch):
    """In place of gcc, a program that gets both requests to stop and then writes its output."""
    monkeypatch.setattr(winograd, "COMPILER", (sys.executable, "-S", "-c", STAND_IN))
    monkeypatch.setattr(ctypes, "CDLL", lambda path: SimpleNamespace(code=Path(path).read_bytes(), scratch_size=Mock()))


def test_a_request_to_stop_does_not_end_the_compiler(signalled_compiler):
    assert winograd.library.__wrapped__().code == b"compiled"
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, ())


def test_a_folder_that_nfs_will_not_remove_does_no_harm(signalled_compiler, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "rmdir", Mock(side_effect=OSError(errno.ENOTEMPTY, "Directory not empty")))
    assert winograd.library.__wrapped__().code == b"compiled"
    assert os.rmdir.called
