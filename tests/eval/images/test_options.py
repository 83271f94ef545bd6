"""`score images` loses no file, ignores no option, and refuses what is past a limit."""

import json
import zipfile

import numpy as np
import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.eval import images
from mirrorlab.eval.images import limits

ROWS = np.random.default_rng(0).normal(size=(20, 4))


def test_other_peoples_statistics_are_replaced_only_on_request(score, draw, save, tmp_path):
    folder, file = save("g", draw(4)), tmp_path / "bird_val.npz"
    np.savez(file, mu=np.zeros(2), sigma=np.eye(2))
    before = file.read_bytes()
    refused = score(folder, "--save-statistics", file)
    assert (refused.code, "--overwrite" in refused.err, file.read_bytes()) == (2, True, before)
    with pytest.raises(InputError, match="not written by"):
        images.FidStatistics.of(ROWS).save(file)
    assert score(folder, "--save-statistics", file, "--overwrite").code == 0
    assert images.FidStatistics.load(file).count == 4


def test_our_own_statistics_are_replaced_unless_they_are_the_reference(score, draw, save, tmp_path):
    file = tmp_path / "real.npz"
    file.write_bytes(images.FidStatistics.of(ROWS).to_bytes())
    assert score(save("r", draw(5)), "--save-statistics", file).code == 0
    outcome = score(save("g", draw(4, seed=1)), file, "--save-statistics", file, "--overwrite")
    assert (outcome.code, "is an input" in outcome.err) == (2, True)
    assert images.FidStatistics.load(file).count == 5


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--network", "detr"], "--network detr"),
        (["--trained-with", "clip"], "--trained-with clip"),
        (["--captions", "g/lines.txt"], "--captions"),
        (["--captions", "g/lines.txt", "--set", "data.sheet=2"], "data.sheet"),
        (["--captions", "g/lines.txt", "--split", "val"], "--split"),
        (["--fit-on", "r"], "--fit-on"),
        (["--boxes", "boxes.json"], "--boxes"),
        (["--size", "64"], "--size"),
        (["--overwrite"], "--overwrite"),
        (["--split", "val"], "--split"),
        (["--set", "data.caption_column=text"], "data.caption_column"),
    ],
)
def test_an_option_without_effect_is_named(cli, draw, save, tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    (save("g", draw(2, size=16)) / "lines.txt").write_text("a bird\na cat\n", encoding="utf-8")
    for path in list(save("r", draw(2, seed=1, size=16)).iterdir()):
        path.with_suffix(".txt").write_text("a bird", encoding="utf-8")
    (tmp_path / "boxes.json").write_text(json.dumps({"images": [], "annotations": []}), encoding="utf-8")
    outcome = cli("score", "images", "g", "r", "--metrics", "swd", *arguments)
    assert (outcome.code, f"Warning: {named} has no effect" in outcome.err) == (0, True)


def test_repeated_lists_add_up_and_raise_no_warning(score, draw, save):
    outcome = score(save("g", draw(10)), save("r", draw(10, seed=1)), "--metrics", "fid", "--metrics", "kid,is")
    assert list(outcome.scores) == ["fd_test_resnet", "kid_test_resnet", "is_test_resnet"]
    assert "no effect" not in outcome.err


def test_two_weights_for_one_network_are_refused(score, small, draw, save):
    outcome = score(save("g", draw(10)), "--weights", f"{small['network']}=other.pth")
    assert (outcome.code, "Two weights are given" in outcome.err) == (2, True)


@pytest.mark.parametrize("size", [0, -5, 1025, 10**9])
def test_the_input_size_has_limits(cli, draw, save, size):
    outcome = cli("score", "images", save("g", draw(2)), f"--size={size}")
    assert (outcome.code, "from 75 to 1,024" in outcome.err) == (2, True)


def test_a_network_of_one_size_refuses_another(tmp_path):
    import timm
    import torch

    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "w.pth")
    with pytest.raises(InputError, match="takes only images of 160 px"):
        images.load_network("timm/test_vit", weights=tmp_path / "w.pth", size=64)


@pytest.mark.parametrize("value", [-1, 10**10, 2.5])
@pytest.mark.parametrize(
    ("metric", "sets", "option"),
    [
        ("kernel_distance", 2, "subsets"),
        ("kernel_distance", 2, "subset_size"),
        ("kernel_distance", 2, "seed"),
        ("inception_score", 1, "splits"),
        ("precision_recall", 2, "neighbours"),
        ("r_precision", 2, "negatives"),
    ],
)
def test_the_counts_of_a_metric_have_limits(metric, sets, option, value):
    with pytest.raises(InputError, match=f"{option} must be a whole number from"):
        getattr(images, metric)(*[ROWS] * sets, **{option: value})


def test_an_endless_stream_is_refused(draw, monkeypatch):
    monkeypatch.setattr(limits, "IMAGES", 5)
    with pytest.raises(InputError, match="number of images"):
        images.score_images(iter(lambda: draw(1)[0], None), draw(2), "swd")


def test_statistics_have_a_limit(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="16,384"):
        images.FidStatistics.of(np.zeros((2, 200_000)))
    with zipfile.ZipFile(tmp_path / "claims.npz", "w") as archive:
        for name in ("mu.npy", "sigma.npy"):
            with archive.open(name, "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=r"claims\.npz is not"):
        images.FidStatistics.load(tmp_path / "claims.npz")
    monkeypatch.setattr(limits, "STATISTICS_WIDTH", 10)
    np.savez_compressed(tmp_path / "wide.npz", mu=np.zeros(100), sigma=np.eye(100))
    with pytest.raises(InputError, match="larger than the limit"):
        images.FidStatistics.load(tmp_path / "wide.npz")
