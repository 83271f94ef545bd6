"""Sample sheets, snapshots, trackers and the callback."""

import json
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mirrorlab
from mirrorlab.evaluation.report.grids import first_row, sample_sheet
from mirrorlab.runs import snapshots
from mirrorlab.runs.folder import Run


@pytest.fixture(scope="module")
def watched(train, tmp_path_factory):
    """Stopped at steps 2, 4 and 8, and so validated there; with the image that it drew at each."""
    run, seen, images = tmp_path_factory.mktemp("runs") / "watched", [], {}
    for steps in (2, 4, 8):
        settings = {"t2i.steps": steps, "tensorboard": True, "snapshots": 3}
        train(run, steps=1, stage="t2i", settings=settings, callback=seen.append)
        images[steps] = mirrorlab.load(run).generate("a red circle")
    return run, [one for one in seen if one.stage == "t2i"], images


def test_the_callback_gets_each_validation_with_its_sheet(watched):
    run, seen, _ = watched
    assert [one.step for one in seen] == [2, 4, 8]
    assert seen[-1].figures["validation/fd_backbone"] == Run.open(run).stage("t2i").result["validation/fd_backbone"]
    assert len({tuple(caption for caption, _ in first_row(one.sheet)) for one in seen}) == 1
    assert len({one.sheet.read_bytes() for one in seen}) == 3


def test_a_sheet_gives_back_its_images(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(11, 128, 128, 3), dtype=np.uint8)
    captions = ["猫", "w" * 300, *"abcdefghi"]
    (tmp_path / "a.png").write_bytes(sample_sheet(captions, images))
    said, tiles = zip(*first_row(tmp_path / "a.png"), strict=True)
    assert [*said] == captions[:8]
    assert (np.stack(tiles) == images[:8]).all()


def test_tensorboard_gets_one_file_with_the_last_validation(watched):
    run, seen, _ = watched
    (file,) = (run / "tensorboard" / "t2i").iterdir()
    events = EventAccumulator(str(file), {"images": 0}).Reload()
    assert [event.step for event in events.Scalars("generator/unconditional")] == [8]
    assert events.Scalars("validation/closeness")[-1].value == pytest.approx(seen[-1].figures["validation/closeness"])
    assert [event.step for event in events.Images("samples")] == [2, 4, 8]


def test_weights_and_biases_gets_figures_and_sheets(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock(__spec__=ModuleSpec("wandb", None)))
    for steps in (1, 2):
        train(tmp_path / "run", stage="t2i", steps=1, settings={"wandb": "mine", "t2i.steps": steps})
    first, again = (call.kwargs for call in wandb.init.call_args_list[-2:])
    assert (first["project"], first["name"], first["id"]) == ("mine", "run/t2i", again["id"])
    logged = [call.args[0] for call in wandb.init.return_value.log.call_args_list]
    assert [entry["step"] for entry in logged if "validation/fd_backbone" in entry] == [1, 2]
    assert [entry["step"] for entry in logged if "samples" in entry] == [1, 2]
    child = train(tmp_path / "child", recipe=None, stage="encoders", steps=1, start_from=tmp_path / "run")
    assert Run.open(child).settings.wandb is None


def test_a_snapshot_draws_what_the_run_drew_then(watched, cli, tmp_path):
    run, seen, images = watched
    best = min(seen, key=lambda one: one.figures["validation/fd_backbone"]).step
    for step, expected in (images | {"best": images[best]}).items():
        assert mirrorlab.load(run, step=step).generate("a red circle") == expected
    assert cli("generate", "a red circle", "--model", run, "--step", 2, "--out", tmp_path).code == 0
    assert Image.open(tmp_path / "00000.png").tobytes() == images[2].tobytes()
    assert "Choose from: 2, 4, 8, best" in cli("generate", "red", "--model", run, "--step", 3, "--out", tmp_path).err
    scores = json.loads(cli("evaluate", run, "--step", "best", "--metrics", "swd,bleu_1", "--json").out)["scores"]
    assert scores["swd"]["protocol"]["checkpoint"].startswith(
        f"step {best}, chosen by the Fréchet distance of the backb"
    )
    assert "checkpoint" not in scores["bleu_1"]["protocol"]


def test_the_best_snapshot_and_the_latest_are_kept(copied):
    run = Run.open(copied)
    for step, distance in {30: 9e9, 40: -1.0, 50: 9e9, 60: 9e9, 70: 9e9, 80: 9e9}.items():
        snapshots.keep(run, {"step": step, snapshots.FIGURE: distance}, {})
    assert [int(path.stem[5:]) for path in sorted((copied / "snapshots").iterdir())] == [40, 60, 70, 80]
    assert snapshots.choose(run, "best").step == 40


def test_evaluate_writes_a_test_that_another_system_can_take(trained, cli, tmp_path):
    options = ["--metrics", "swd", "--json", "--device", "cpu"]
    ours = json.loads(cli("evaluate", trained, "--out", tmp_path, *options).out)["scores"]
    again = json.loads(cli("score", "images", tmp_path / "generated", tmp_path / "real", *options).out)["scores"]
    assert again["swd"]["value"] == pytest.approx(ours["swd"]["value"])
    prompts = (tmp_path / "generated" / "captions.txt").read_text(encoding="utf-8").splitlines()
    assert len(prompts) == len([*(tmp_path / "generated").glob("*.png")]) > 2


def test_a_grid_holds_each_image_beside_its_caption(trained, cli, tmp_path):
    options = ["--model", trained, "--count", 3, "--out", tmp_path]
    assert "lacks '猫'" in cli("generate", "a red circle", "a 猫 square", *options, "--grid", tmp_path / "grid.png").err
    grid = np.array(Image.open(tmp_path / "grid.png"))
    assert (grid[-134:-6:8, -134:-6:8] == np.array(Image.open(tmp_path / "00001-2.png"))).all()
    assert grid[:134, :250].min() < 100 and grid[134:, :250].min() < 100
    assert cli("generate", "a red circle", "a 猫 square", *options, "--grid", tmp_path / "grid.pdf").code == 0
    assert "must end in" in cli("generate", "a red circle", *options, "--grid", tmp_path / "grid.gif").err


def test_weights_and_biases_leaves_the_callers_run_alone_and_outlasts_a_deleted_one(train, tmp_path, monkeypatch):
    refused, opened = set(), {}

    def init(id, reinit=None, **_):
        if id in refused:
            raise ConnectionError("That run was deleted.")
        return opened.setdefault(id, MagicMock()) if reinit == "create_new" else wandb.run

    wandb = MagicMock(__spec__=ModuleSpec("wandb", None), init=init, Error=ConnectionError)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    for steps in (8, 9, 10):
        train(tmp_path, stage="encoders", steps=steps, settings={"wandb": "mine"})
        refused.add(next(iter(opened)))
    _, second = opened.values()
    assert {call.args[0]["step"] for call in second.log.call_args_list} == {8, 9, 10}
    assert not wandb.run.method_calls
