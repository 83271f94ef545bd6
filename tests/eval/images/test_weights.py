"""Weights that are missing, damaged or not weights at all. No test opens a connection."""

import hashlib
import socket
import urllib.error
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from mirrorlab.common.errors import InputError
from mirrorlab.eval import images
from mirrorlab.eval.images.networks import weights


@pytest.fixture
def downloads(monkeypatch):
    monkeypatch.delenv("MIRRORLAB_NO_DOWNLOAD")


@pytest.mark.usefixtures("empty_hub")
@pytest.mark.parametrize(
    ("loader", "name", "file"),
    [
        ("load_network", "inception", "weights-inception-2015-12-05-6726825d.pth"),
        ("load_network", "inception-torchvision", "inception_v3_google-0cc3c7bd.pth"),
        ("load_lpips", "alex", "alexnet-owt-7be5be79.pth"),
        ("load_lpips", "vgg", "vgg16-397923af.pth"),
        ("load_detector", "yolo", "yolov3u.pt"),
    ],
)
def test_missing_weights_name_the_file_its_address_and_its_place(loader, name, file, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "urlopen", lambda *_, **__: pytest.fail("tried to connect"))
    with pytest.raises(images.WeightsUnavailable, match=f"https://.*/{file}") as error:
        getattr(images, loader)(name)
    assert str(tmp_path / "torch" / "hub" / "checkpoints") in str(error.value)


def test_a_download_is_checked_and_kept(downloads, tmp_path):
    source = tmp_path / f"net-{hashlib.sha256(b'weights').hexdigest()[:8]}.pth"
    source.write_bytes(b"something else")
    with pytest.raises(images.WeightsUnavailable, match="invalid hash"):
        weights.weights_file(source.as_uri())
    assert not list((tmp_path / "torch" / "hub" / "checkpoints").iterdir())
    source.write_bytes(b"weights")
    kept = weights.weights_file(source.as_uri())
    source.unlink()
    assert weights.weights_file(source.as_uri()) == kept
    assert kept.read_bytes() == b"weights"


def test_a_failed_download_gives_its_reason(downloads, monkeypatch):
    def unreachable(*_, **__):
        assert socket.getdefaulttimeout() == weights.TIMEOUT_SECONDS
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torch.hub, "urlopen", unreachable)
    with pytest.raises(images.WeightsUnavailable, match=r"6726825d\.pth could not be downloaded.*no route"):
        images.load_network("inception")
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize(("setting", "tries"), [("1", [True]), ("", [True, False])])
def test_a_hub_model_is_sought_locally_first_and_online_only_if_allowed(setting, tries, monkeypatch):
    monkeypatch.setenv("MIRRORLAB_NO_DOWNLOAD", setting)
    made = []

    def load(_, local_files_only):
        made.append(local_files_only)
        raise OSError("absent")

    with pytest.raises(images.WeightsUnavailable, match="some/model is not on this machine"):
        weights.judge_source("some/model").load(load)
    assert made == tries


def test_the_hub_alone_serves_and_a_stand_in_bears_its_own_name(on_hub, torchvision_weights, draw, caplog):
    on_hub("timm/inception_v3.tv_in1k", torchvision_weights)
    scores = images.score_images(draw(10), draw(10, seed=1), "fid,is", size=75)
    assert {name: score.protocol["resize"] for name, score in scores.items()} == {
        "fid_torchvision": "bilinear, DM-GAN's range",
        "is_torchvision": "bilinear, -1 to 1",
    }
    assert scores["is_torchvision"].protocol["network"] == "timm/inception_v3.tv_in1k"
    assert "inception-torchvision stands in for inception" in caplog.text
    with pytest.raises(images.WeightsUnavailable, match="6726825d"):
        images.score_images(draw(10), None, "is", network="inception", size=75)


def test_weights_may_be_a_hub_name_or_a_folder(on_hub, small, draw, tmp_path):
    (tmp_path / "folder").mkdir()
    save_file(torch.load(small["weights"]), tmp_path / "folder" / "model.safetensors")
    on_hub("someone/small.v1", tmp_path / "folder")
    values = [
        images.score_images(draw(10), None, "is", **small | {"weights": given})["is_test_resnet"].value
        for given in (small["weights"], "someone/small.v1", tmp_path / "folder")
    ]
    assert values == [values[0]] * 3
    with pytest.raises(InputError, match="There is no weights file"):
        images.load_network(small["network"], weights="weights/small.pth")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("loader", "name"), [("load_network", "inception"), ("load_lpips", "alex"), ("load_detector", "yolo")]
)
def test_a_weights_file_is_never_executed(loader, name, tmp_path, request):
    if name == "yolo":
        request.getfixturevalue("yolo_tasks")
    torch.save({"model": Touch(tmp_path / "ran")}, tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"w\.pt is not"):
        getattr(images, loader)(name, weights=tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def test_inception_weights_are_read_from_safetensors_and_refused_when_incomplete(inception_weights, draw, tmp_path):
    state = torch.load(inception_weights, weights_only=True)
    save_file({name: value for name, value in state.items() if "num_batches" not in name}, tmp_path / "safe")
    random = torch.get_rng_state()
    networks = [images.load_network("inception", weights=w, size=75) for w in (inception_weights, tmp_path / "safe")]
    assert torch.equal(torch.get_rng_state(), random)
    first, second = (images.extract(network, draw(1)).vectors for network in networks)
    assert first.tolist() == second.tolist()
    del state["Mixed_6b.branch1x1.bn.bias"]
    save_file(state, tmp_path / "part")
    with pytest.raises(InputError, match=r"does not hold Inception-v3.*Mixed_6b\.branch1x1\.bn\.bias"):
        images.load_network("inception", weights=tmp_path / "part")


def test_weights_of_another_network_are_refused(small, inception_weights, clip_folder):
    with pytest.raises(InputError, match="does not hold Inception-v3"):
        images.load_network("inception", weights=small["weights"])
    with pytest.raises(InputError, match="does not hold test_resnet"):
        images.load_network(small["network"], weights=inception_weights)
    with pytest.raises(InputError, match="clip is not a whole Dinov2Model"):
        images.load_network("dinov2", weights=clip_folder)


def test_state_dicts_are_read_as_people_save_them(tmp_path):
    save_file({"a": torch.ones(2)}, tmp_path / "safe")
    torch.save({"epoch": 3, "state_dict": {"module.a": torch.ones(2)}}, tmp_path / "wrapped")
    torch.save({"a": torch.ones(2)}, tmp_path / "old", _use_new_zipfile_serialization=False)
    for name in ("safe", "wrapped", "old"):
        assert {key: value.tolist() for key, value in weights.read_state(tmp_path / name).items()} == {"a": [1, 1]}


def test_a_model_without_its_tokenizer_is_refused(clip_folder, tmp_path):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).write_bytes((clip_folder / name).read_bytes())
    with pytest.raises(InputError, match="cannot be loaded"):
        images.load_network("clip", weights=tmp_path)
