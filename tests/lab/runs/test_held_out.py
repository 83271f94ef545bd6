"""Held-out images are held out: copies stay in one split, and images that were trained on are not scored."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

import mirrorlab
from mirrorlab.runs import data as run_data
from mirrorlab.runs.data import load_data
from mirrorlab.runs.settings import RunSettings

SETTINGS = RunSettings(size=16)


def photographs(root, numbers, side=96, name="{}.png"):
    """Smooth random images, each of which depends on its number alone."""
    root.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        coarse = np.random.default_rng(number).integers(256, size=(5, 5, 3), dtype=np.uint8)
        path = root / name.format(number)
        Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC).save(path)
        path.with_suffix(".txt").write_text(f"number {number}", encoding="utf-8")
    return root


@pytest.fixture
def twice(tmp_path):
    """Each photograph also as a smaller JPEG."""
    return photographs(photographs(tmp_path / "data", range(30)), range(30), side=70, name="copy of {}.jpg")


def numbers(data):
    return {split: [example.captions[0] for example in examples] for split, examples in data.corpus.splits.items()}


def test_a_carved_split_keeps_copies_together_at_any_size(twice):
    found = numbers(load_data(twice, SETTINGS, True))
    assert {split: len(captions) for split, captions in found.items()} == {"train": 52, "val": 4, "test": 4}
    assert sum(len(set(captions)) for captions in found.values()) == 30
    assert numbers(load_data(twice, RunSettings(size=64), True)) == found


def test_copies_of_the_datas_own_test_images_are_not_taken_for_validation(tmp_path):
    photographs(tmp_path / "data" / "train", range(12))
    photographs(tmp_path / "data" / "test", range(10), name="t{}.jpg")
    assert sorted(numbers(load_data(tmp_path / "data", SETTINGS, True))["val"]) == ["number 10", "number 11"]


def test_copies_of_too_few_images_train_and_are_never_scored(train, tmp_path, caplog):
    for copy in range(5):
        photographs(tmp_path / "data", range(2), name=f"{{}}-{copy}.png")
    run = train(tmp_path / "run", tmp_path / "data", stage="encoders", steps=1)
    assert "Too few different images" in caplog.text
    with pytest.raises(mirrorlab.InputError, match="trained on 2 of these 2 test images"):
        mirrorlab.evaluate(run, device="cpu")


def test_data_check_finds_copies_within_a_folder_and_spares_images_that_are_only_alike(cli, tmp_path):
    root = photographs(photographs(tmp_path / "data", range(8)), [3], side=50, name="again.jpg")
    for name, draw in {"disc": "ellipse", "square": "rectangle"}.items():
        for colour in ("red", "darkred"):
            getattr(ImageDraw.Draw(page := Image.new("RGB", (64, 64), "white")), draw)((28, 28, 36, 36), colour)
            page.save(root / f"{colour} {name}.png")
            (root / f"{colour} {name}.txt").write_text(name, encoding="utf-8")
    (problem,) = json.loads(cli("data", "check", root, "--json").out)["problems"]
    assert problem == f"Duplicate: {root / 'again.jpg'} is a copy of {root / '3.png'}."


def test_a_stored_run_keeps_its_split_and_reports_no_score_of_trained_images(train, twice, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(run_data, "copies_in", lambda prepared: [])
        run = train(tmp_path / "run", twice, steps=1)
    stored = json.loads((run / "run.json").read_text(encoding="utf-8"))["data"]
    train(run, steps=2, settings={"report.write": True})
    report = json.loads((run / "report.json").read_text(encoding="utf-8"))
    assert report["data"]["fingerprint"] == stored["fingerprint"]
    assert (report["scores"], report["scored"]) == ({}, 0)
    assert "trained on 3 of these 3 test images" in report["missing"]["fid"]
    assert (run / "report.html").read_text(encoding="utf-8").count(">Missing<") == 4
    with pytest.raises(mirrorlab.InputError, match="leaves too few"):
        mirrorlab.evaluate(run, device="cpu")


def test_our_protocol_leaves_out_test_images_that_were_trained_on(train, tmp_path):
    data = tmp_path / "data"
    photographs(data / "train", range(12))
    photographs(data / "test", range(100, 108))
    photographs(data / "val", range(50, 54))
    photographs(data / "test", [3, 4], side=60, name="again {}.jpg")
    run = train(tmp_path / "run", data, stage="caption", steps=1)
    score = mirrorlab.evaluate(run, metrics="retrieval", device="cpu")["image_to_text_recall_1"]
    assert (score.protocol["pictures"], score.protocol["left_out_as_seen"]) == (8, 2)
    assert "seen_in_training" not in score.protocol


def test_test_images_that_a_grandparent_trained_on_are_left_out(train, cli, tmp_path):
    for name, (training, test) in {"first": (0, 100), "second": (200, 300), "third": (400, 500)}.items():
        photographs(tmp_path / name / "train", range(training, training + 12))
        photographs(tmp_path / name / "val", range(test + 50, test + 54))
        photographs(tmp_path / name / "test", range(test, test + 8))
    photographs(tmp_path / "third" / "test", [3, 4, 205], side=90, name="{}.jpg")
    parent = None
    for name, size in {"first": 16, "second": 16, "third": 32}.items():
        options = {"stage": "encoders", "steps": 1, "start_from": parent, "settings": {"size": size}}
        run = train(tmp_path / "runs" / name, tmp_path / name, **options)
        parent = mirrorlab.load(run).export(tmp_path / f"{name}.safetensors", with_hashes=True)
    shutil.rmtree(tmp_path / "first")
    done = cli("evaluate", parent, tmp_path / "third", "--device", "cpu")
    assert "trained on 3 of these 11 test images" in done.err
    assert "3 test images were trained on, and are left out." in done.out
    assert "trained on" not in cli("evaluate", parent, tmp_path / "second", "--device", "cpu").out


@pytest.mark.parametrize(
    ("caption", "then"),
    [(b"salt &amp; pepper", {"data.keep_markup": True}), (b"a caf\xe9", {"data.encoding": "cp1252"})],
)
def test_a_stored_run_keeps_the_captions_that_it_read(caption, then, train, tmp_path):
    data = photographs(tmp_path / "data", range(12))
    (data / "0.txt").write_bytes(caption)
    run = train(tmp_path / "run", data, stage="encoders", steps=1, settings=then)
    index = json.loads((run / "run.json").read_text(encoding="utf-8"))
    index["format"] = 1
    index["settings"]["data"] = index["origin"]["named"] = {}  # an earlier release needed no option
    (run / "run.json").write_text(json.dumps(index), encoding="utf-8")
    mirrorlab.run(out=run, stage="encoders", steps=2, device="cpu", quiet=True)
    assert json.loads((run / "run.json").read_text(encoding="utf-8"))["stages"][0]["step"] == 2
