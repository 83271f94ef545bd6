"""Which device and layout a machine gets, and what it is told."""

import json
import logging

import pytest
import torch
import torch.nn.functional as F
from torch.torch_version import TorchVersion

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import BackboneSettings, build_backbone
from mirrorlab.shared_encoders.pooling import adaptive_average, block_means
from mirrorlab.training import devices, hardware
from mirrorlab.training.kernels import winograd


@pytest.fixture
def machine(monkeypatch):
    """Pretend to be another machine. Gives the devices that were touched."""

    def become(version, cuda=False, mps=False, gpus=()):
        touched, zeros = [], torch.zeros
        monkeypatch.setattr(torch, "__version__", TorchVersion(version))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(hardware, "nvidia_gpus", lambda: list(gpus))
        monkeypatch.setattr(torch, "zeros", lambda count, device: touched.append(str(device)) or zeros(count))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return touched

    return become


@pytest.mark.parametrize(
    ("device", "version", "channels_last"),
    [
        ("cpu", "2.6.0", True),
        ("cuda", "2.6.0+cu124", False),
        ("cuda", "2.9.1", False),
        ("cuda", "2.13.0+cu130", False),
        ("cuda", "2.14.0a0+git1234567", False),
        ("cuda", "2.14.0+cu130", True),
        ("mps", "2.14.1", False),
        ("xpu", "2.14.1", False),
    ],
)
def test_channels_lie_last_only_where_their_gradients_are_right(machine, device, version, channels_last):
    machine(version)
    assert (devices.memory_format(torch.device(device)) == torch.channels_last) == channels_last


@pytest.mark.parametrize(("version", "chosen"), [("2.13.0", "cpu"), ("2.14.1", "mps")])
def test_mps_is_taken_unasked_only_where_it_can_train(machine, caplog, version, chosen):
    machine(version, mps=True)
    assert devices.choose_device().type == chosen
    assert ("Apple GPU needs torch 2.14" in caplog.text) == (chosen == "cpu")
    assert devices.choose_device("mps").type == "mps"


@pytest.mark.parametrize(("built_for", "cause"), [(None, "without CUDA"), ("13.0", "driver 535.1")])
def test_a_gpu_that_torch_cannot_use_is_named(machine, monkeypatch, caplog, built_for, cause):
    machine("2.14.1", gpus=["Tesla T4, 535.1"])
    monkeypatch.setattr(torch.version, "cuda", built_for)
    assert devices.choose_device().type == "cpu"
    assert "Tesla T4" in caplog.text and cause in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.why_gpu_is_passed_over() is None


def test_a_gpu_older_than_the_build_is_named(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "zeros", no_kernel)
    facts = {"device_count": 1, "get_arch_list": ["sm_75", "sm_90a", "sm_120"], "get_device_capability": (7, 0)}
    for name, value in (facts | {"get_device_name": "Tesla V100"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with pytest.raises(InputError, match=r"Tesla V100 is sm_70, and torch .* starts at sm_75"):
        devices.choose_device("cuda")


def test_a_launched_process_touches_no_gpu_but_its_own(machine, monkeypatch):
    touched = machine("2.14.1", cuda=True)
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: touched.append(f"cuda:{index}"))
    assert devices.local_device() == torch.device("cuda", 2)
    assert touched == ["cuda:2", "cuda:2"]


@pytest.mark.parametrize(("height", "side"), [(12, 8), (3, 4), (2, 4), (7, 2)])
def test_pooling_by_products_is_adaptive_pooling(monkeypatch, height, side):
    maps = torch.randn(2, 3, height, height, generator=torch.Generator().manual_seed(0))
    expected = F.adaptive_avg_pool2d(maps, side)
    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)
    monkeypatch.delattr(F, "adaptive_avg_pool2d")
    torch.testing.assert_close(adaptive_average(maps, side), expected)


def test_block_means_are_the_same_on_every_device(monkeypatch):
    kernel = torch.randn(4, 5, 3, 3, generator=torch.Generator().manual_seed(0))
    on_a_cpu = block_means(kernel)
    torch.testing.assert_close(on_a_cpu[..., 0, 1], kernel[..., 0, :2].sum(dim=-1) / 4)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert torch.equal(block_means(kernel), on_a_cpu)


def test_doctor_passes_a_cpu_and_notices_an_idle_gpu(cli, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr("mirrorlab.train.doctor.gradients.GANS", ["attngan"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(hardware, "nvidia_gpus", lambda: ["Tesla T4, 535.1"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    done = cli("doctor", "--device", "cpu", "--json")
    found = json.loads(done.out)
    assert (done.code, found["passed"], found["versions"]["torch"]) == (0, True, torch.__version__)
    assert "Tesla T4" in found["unused_gpu"]
    names = {check["name"] for check in found["checks"]}
    assert names - {"Winograd"} == {"encoders", "captioner", "attngan", "Inception-v3"}
    assert ("Winograd" in names) == (winograd.library() is not None)
    assert min(found["free_memory"], *found["free_disk"].values()) > 0


@pytest.mark.parametrize(
    ("name", "capability", "expected"),
    [
        ("NVIDIA A100-SXM4-40GB", (8, 0), "bf16"),
        ("Tesla T4", (7, 5), "fp16"),
        ("NVIDIA GeForce RTX 2060", (7, 5), "fp16"),
        ("Tesla V100-SXM2-16GB", (7, 0), "fp16"),
        ("NVIDIA GeForce GTX 1660 Ti with Max-Q Design", (7, 5), "fp32"),
        ("NVIDIA T400 4GB", (7, 5), "fp32"),
        ("Quadro T2000", (7, 5), "fp32"),
        ("NVIDIA GeForce MX450", (7, 5), "fp32"),
        ("NVIDIA GeForce GTX 1080", (6, 1), "fp32"),
    ],
)
def test_auto_takes_the_fastest_sound_precision_of_a_gpu(name, capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert devices.precision_on(torch.device("cuda"), "auto") == expected
    assert devices.precision_on(torch.device("mps"), "auto") == "fp32"


def test_a_backbones_own_auto_never_takes_fp16(monkeypatch):
    monkeypatch.setattr("mirrorlab.shared_encoders.image.base.has_bf16", lambda device: False)
    monkeypatch.setattr(devices, "has_bf16", lambda device: False)
    monkeypatch.setattr(devices, "has_fp16", lambda device: True)
    backbone, types = build_backbone(BackboneSettings(name="small", width=4, precision="auto"), 16), set()
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda layer, inputs, output: types.add(output.dtype))
    backbone(torch.zeros(2, 3, 16, 16))
    assert types == {torch.float32}
