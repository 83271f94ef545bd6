"""What each release stored opens, gives what it gave then, and trains on. Never write these files anew.

Each archive in `stored` is named for the commit that wrote it. Checkpoints that no test continues were deleted.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mirrorlab

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=["8194043", "97538c7"])
def release(request, tmp_path):
    shutil.unpack_archive(STORED / f"{request.param}.zip", tmp_path / request.param)
    return tmp_path / request.param


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def assert_same_image(image, file):
    with Image.open(file) as expected:
        np.testing.assert_allclose(np.array(image, dtype=int), np.array(expected, dtype=int), atol=1)


def test_format_1(index, tmp_path):
    run = shutil.copytree(STORED / "format-1", tmp_path / "run")
    (trip,) = mirrorlab.load(run, device="cpu").cycle("a red circle")
    assert_same_image(trip.picture, STORED / "format-1.png")
    assert trip.caption == "picture with a white square"
    mirrorlab.run(out=run, steps=42, device="cpu", quiet=True)
    assert index(run)["resumed_at"] == [{"stage": "t2i", "step": 40}]
    assert [stage["step"] for stage in index(run)["stages"]] == [40, 200, 42]


def test_runs_and_exports_give_what_they_gave_and_opening_changes_nothing(release):
    before = {path: path.read_bytes() for path in release.rglob("*") if path.is_file()}
    for stored in (release / "gan", *release.glob("export.safetensors")):
        assert_same_image(mirrorlab.load(stored, device="cpu").generate("a red circle"), release / "generated.png")
    for name, said in read(release / "said.json").items():
        assert mirrorlab.load(release / name, device="cpu").caption(release / "generated.png") == said
    assert before == {path: path.read_bytes() for path in release.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("name", "steps"), [("gan", 13), ("captioner", 61)])
def test_a_run_continues_by_the_command_that_began_it(release, name, steps, index, empty_hub):
    before = index(release / name)["stages"]
    mirrorlab.run(out=release / name, recipe=release / f"{name}.toml", steps=steps, device="cpu", quiet=True)
    after = index(release / name)["stages"]
    assert [stage["key"] for stage in after] == [stage["key"] for stage in before]
    assert [stage["step"] for stage in after] == [*(stage["step"] for stage in before[:-1]), steps]


def test_an_experiment_keeps_its_scores_and_takes_another_seed(release, weights, empty_hub):
    file, out = release / "question.toml", release / "experiment"
    before, trained = read(out / "report.json"), weights(out / "runs" / "cycle-seed-0")
    file.write_text(file.read_text(encoding="utf-8").replace("[0]", "[0, 1]"), encoding="utf-8")
    after = mirrorlab.experiment(file, out, devices="cpu", quiet=True)
    assert not after["failures"]
    assert weights(out / "runs" / "cycle-seed-0") == trained
    for old, new in zip(before["variants"], after["variants"], strict=True):
        for name in ("cider_d", "oracle_objects", "cheating_gap"):
            assert len(new["scores"][name]["seeds"]) == 2
            assert new["scores"][name]["seeds"]["0"] == old["scores"][name]["seeds"]["0"]


def test_saved_scores_are_ranked_beside_new_ones(release, cli, empty_hub):
    names = ["distinct", "oracle_objects", "cider_d"]
    new = cli("evaluate", release / "gan", "--samples", 12, "--metrics", ",".join(names), "--json").out
    (release / "new.json").write_text(new, encoding="utf-8")
    for name in names:
        assert json.loads(new)["scores"][name]["value"] == read(release / "scores.json")["scores"][name]["value"]
    table = cli(
        "report", release / "scores.json", release / "new.json", "--scores", ",".join(names), "--out", release / "table"
    )
    assert table.code == 0
    assert "differ" not in table.out + table.err
