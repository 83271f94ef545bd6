"""`mirrorlab score images`: its checks, statistics files and protocols."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from mirrorlab.corpus.examples import Example
from mirrorlab.eval import images

FD = "fd_test_resnet"


def test_matching_sets_raise_no_alarm(score, draw, save):
    outcome = score(save("g", draw(12)), save("r", draw(12, seed=1)))
    assert list(outcome.scores) == [
        f"{name}_test_resnet" for name in ("fd", "is", "kid", "precision", "recall", "density", "coverage")
    ]
    assert outcome.scores["is_test_resnet"]["real"] >= 1
    assert not any(word in outcome.err for word in ("size", "JPEG", "near-copies", "identical"))


def test_size_jpeg_and_near_copies_are_reported(score, draw, save):
    real = draw(12, seed=1, size=(128, 96))
    copies = [real[3].resize((64, 64)), ImageOps.mirror(ImageOps.fit(real[5], (64, 64)))]
    outcome = score(save("g", copies + draw(10)), save("r", real, [f"r{n}.jpg" for n in range(12)]))
    for expected in ("64×64 px", "128×96", "100% of the real", "2 of 12", "00000.png ≈ r3.jpg", "00001.png ≈ r5.jpg"):
        assert expected in outcome.err


def test_a_damaged_image_is_named_and_not_counted(score, draw, save):
    generated = save("g", [*draw(10), draw(1, 5)[0].convert("L"), draw(1, 6)[0].convert("RGBA")])
    (generated / "broken.png").write_bytes(b"")
    (generated / "._00000.png").write_bytes(b"litter")
    outcome = score(generated)
    assert outcome.scores["is_test_resnet"]["protocol"]["generated"] == 12
    assert "broken.png is empty" in outcome.err


def test_one_pass_serves_every_metric_and_real_features_are_kept(score, draw, save, monkeypatch):
    from mirrorlab.eval.images import features

    seen, run = [], features._run
    monkeypatch.setattr(features, "_run", lambda net, batch, pool: seen.extend(batch) or run(net, batch, pool))
    folders = save("g", draw(12, seed=31)), save("r", draw(15, seed=32))
    assert len(score(*folders).scores) == 7
    assert len(seen) == 27
    score(*folders)
    assert len(seen) == 27 + 12


def test_statistics_go_out_and_come_back(cli, score, draw, save, tmp_path):
    generated, real, file = save("g", draw(12)), save("r", draw(15, seed=1)), tmp_path / "real.npz"
    assert score(real, "--save-statistics", file).code == 0
    expected = pytest.approx(score(generated, real).scores[FD]["value"], rel=1e-6)
    ours = score(generated, file).scores[FD]
    assert (ours["value"], ours["protocol"]["real"]) == (expected, 15)
    assert score(file, file).scores[FD]["value"] == 0
    with np.load(file) as arrays:
        np.savez_compressed(tmp_path / "theirs.npz", mu=arrays["mu"], sigma=arrays["sigma"])
    theirs = score(generated, tmp_path / "theirs.npz")
    assert theirs.scores[FD]["value"] == expected
    unnamed = cli("score", "images", generated, tmp_path / "theirs.npz")
    assert (unnamed.code, "does not say which network" in unnamed.err) == (2, True)


def test_statistics_of_another_network_are_refused(score, draw, save, tmp_path):
    images.FidStatistics.of(np.eye(96), {"network": "other", "resize": "nearest"}).save(tmp_path / "other.npz")
    outcome = score(save("g", draw(4)), tmp_path / "other.npz", "--metrics", "fid")
    assert outcome.code == 2
    assert "made with other" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--metrics", "fidd"], "Did you mean 'fid'"),
        (["--metrics", "kid"], "needs REAL"),
        (["--metrics", "r_precision"], "--captions"),
        (["--network", "dino2"], "Did you mean 'dinov2'"),
        (["--protocol", "dmgan-cup"], "Did you mean 'dmgan-cub'"),
        (["--protocol", "dfgan-cub", "--network", "dinov2"], "uses inception-torchvision"),
        (["--weights", "absent.pth"], "no weights file absent.pth"),
        (["--weights", "vgg=w.pth"], "Weights are given for vgg"),
        (["absent"], "no folder absent"),
        (["absent.npz"], "absent.npz is not an .npz"),
    ],
)
def test_mistakes_exit_2_with_their_cause(cli, draw, save, arguments, cause):
    outcome = cli("score", "images", save("g", draw(2)), *arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


def test_clip_judges_the_captions_beside_the_images(cli, clip_folder, draw, save):
    generated = save("g", draw(100, size=32))
    (generated / "captions.txt").write_text("".join(f"bird {n}\n" for n in range(100)), encoding="utf-8")
    outcome = cli("score", "images", generated, "--network", "clip", "--weights", clip_folder, "--json")
    scores = json.loads(outcome.out)["scores"]
    assert list(scores) == ["r_precision_clip", "vs_similarity_clip", "clip_score"]
    assert scores["r_precision_clip"]["value"] < 6
    assert scores["clip_score"]["protocol"]["paired_by"] == "line number"


def test_gan_train_takes_classes_from_folders(score, draw, save):
    def tinted(seed):
        return [
            Image.blend(p, Image.new("RGB", p.size, ("red", "blue")[n % 2]), 0.8) for n, p in enumerate(draw(16, seed))
        ]

    names, swapped = ([f"{'ab'[(n + shift) % 2]}/{n}.png" for n in range(16)] for shift in (0, 1))
    real = save("r", tinted(0), names)
    for folder, expected in ((save("g", tinted(1), names), 100), (save("wrong", tinted(1), swapped), 0)):
        scores = score(folder, real, "--metrics", "gan_train").scores
        assert [entry["value"] for entry in scores.values()] == [100, expected, expected]


def test_a_protocol_takes_the_held_out_split_at_the_generated_size(score, draw, save):
    names = [f"{'train' if n < 5 else 'test'}/{n}.png" for n in range(12)]
    data = save("data", draw(12, seed=1, size=(120, 90)), names)
    for name in names:
        (data / name).with_suffix(".txt").write_text("a bird", encoding="utf-8")
    outcome = score(save("g", draw(12)), data, "--protocol", "mirrorlab", "--metrics", "fid")
    assert (outcome.scores[FD]["protocol"]["name"], outcome.scores[FD]["protocol"]["real"]) == ("mirrorlab", 7)
    assert "differ in size" not in outcome.err


def test_departures_from_a_published_protocol_are_stated(cli, draw, save):
    arguments = save("g", draw(3)), save("r", draw(3, seed=1)), "--protocol", "DM-GAN-CUB", "--metrics", "swd", "--json"
    departures = json.loads(cli("score", "images", *arguments).out)["scores"]["swd"]["protocol"]["departures"]
    assert departures[:2] == ["3 images instead of 30,000", "64×64 px instead of 256×256"]


@pytest.mark.parametrize(("name", "count"), [("mirrorlab", 2933), ("dmgan-cub", 30000), ("dfgan-cub", 29330)])
def test_protocols_fix_the_prompts(name, count):
    examples = [Example(str(n), None, (f"{n}a", f"{n}b")) for n in range(2933)]
    prompts = [caption for _, caption in images.load_protocol(name).prompts(examples)]
    assert len(prompts) == count
    assert prompts[::2933] == (["0a", "0b"] * 6)[: -(-count // 2933)]


def test_every_protocol_names_known_networks_and_metrics():
    from mirrorlab.eval.images.networks.backbones import NETWORKS
    from mirrorlab.eval.metric import image_metrics

    for protocol in map(images.load_protocol, images.protocol_names()):
        assert {*protocol.networks, protocol.classifier} <= {*NETWORKS, None}
        assert set(protocol.metrics or ()) <= {metric.key for metric in image_metrics()}


def test_importing_the_package_loads_no_torch():
    code = "import sys, mirrorlab.eval.images, mirrorlab.cli.score_images; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_captions_that_do_not_fit_stop_the_command_only_if_they_were_asked_for(score, draw, save):
    generated = save("g", draw(12))
    (generated / "captions.txt").write_text("one line\n", encoding="utf-8")
    found, given = score(generated), score(generated, "--captions", generated / "captions.txt")
    assert (found.code, given.code) == (0, 2)
    assert all("00001.png belongs to line 2" in outcome.err for outcome in (found, given))


def test_progress_is_shown_for_each_set(score, draw, save, monkeypatch):
    monkeypatch.setattr("mirrorlab.eval.images.features.NOTICE_SECONDS", -1)
    outcome = score(save("g", draw(3, seed=81)), save("r", draw(3, seed=82)), "--metrics", "fid")
    assert outcome.err.count("test_resnet: 2 images so far") == 2
