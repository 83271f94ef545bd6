"""Nothing is lost, whatever stops a run."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import mirrorlab
from mirrorlab import InputError
from mirrorlab.runs.folder import Run
from mirrorlab.t2i.losses.base import G_LOSSES, Loss
from mirrorlab.training import loop
from mirrorlab.training.checkpoints import load_tensors
from mirrorlab.training.trainer import Trainer


@pytest.fixture
def at_step(monkeypatch):
    """Do something once, when a stage has taken a number of steps."""

    def arrange(stage, count, action):
        step, pending = Trainer.advance, [action]

        def stepping(self, number):
            losses = step(self, number)
            if self.key[-1] == stage and number + 1 == count and pending:
                pending.pop()()
            return losses

        monkeypatch.setattr(Trainer, "advance", stepping)

    return arrange


@pytest.fixture
def saving_every_step(monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVE_COST", float("inf"))


def last_state(run, stage):
    return load_tensors(max((run / "checkpoints" / stage).glob("*.safetensors")))


@pytest.mark.parametrize(
    ("stage", "number"), [("encoders", signal.SIGINT), ("caption", signal.SIGTERM), ("t2i", signal.SIGINT)]
)
def test_ten_steps_a_stop_and_ten_more_equal_twenty(stage, number, trained, weights, at_step, cli, micro, tmp_path):
    at_step(stage, 10, lambda: signal.raise_signal(number))
    run = tmp_path / "run"
    command = "run", "--out", run, "--recipe", micro, "--steps", 20, "--device", "cpu", "--set", "report.write=true"
    stopped = cli(*command)
    assert (stopped.code, "step 10 is saved" in stopped.err) == (130, True)
    assert cli(*command).code == 0
    assert weights(run) == weights(trained)
    (state, history), (expected, expected_history) = last_state(run, stage), last_state(trained, stage)
    torch.testing.assert_close(state, expected, rtol=0, atol=0)
    assert history == expected_history
    assert {name.split(".")[0] for name in state} == {"live", "average", "optimiser"}
    report = json.loads((run / "report.json").read_text(encoding="utf-8"))
    assert report["resumed_at"] == [{"stage": stage, "step": 10}]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_run_killed_twenty_times_ends_as_an_unbroken_one(micro, weights, tmp_path):
    driver = [sys.executable, Path(__file__).with_name("kill_driver.py"), micro, tmp_path]
    done = subprocess.run(driver, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    kills = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(kills) == 20
    assert {stage for stage, _ in kills} == {"encoders", "caption", "t2i"}
    assert {what for _, what in kills} == {"step", "before write", "after write"}
    assert len(weights(tmp_path / "killed")) == 6
    assert weights(tmp_path / "killed") == weights(tmp_path / "unbroken")
    assert not list((tmp_path / "killed").rglob("*.partial"))


def test_a_stop_before_a_stages_first_checkpoint_is_listed_too(train, index, at_step, tmp_path):
    at_step("caption", 1, lambda: sys.exit(9))
    with pytest.raises(SystemExit):
        train(tmp_path / "run")
    assert index(train(tmp_path / "run"))["resumed_at"] == [{"stage": "caption", "step": 0}]


def test_a_full_disk_is_named_and_loses_nothing(trained, weights, cli, micro, at_step, saving_every_step, tmp_path):
    def half_written(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    command = "run", "--out", tmp_path / "run", "--recipe", micro, "--steps", 20, "--device", "cpu"
    with pytest.MonkeyPatch.context() as disk:
        at_step("t2i", 7, lambda: disk.setattr(Path, "write_bytes", half_written))
        full = cli(*command)
    assert (full.code, "No space left" in full.err) == (2, True)
    assert "Continuing t2i from step 6" in cli(*command).err
    assert weights(tmp_path / "run") == weights(trained)


@pytest.mark.parametrize("harm", [lambda data: data[:-9], lambda data: data[:-9] + b"123456789", lambda data: b""])
def test_a_damaged_checkpoint_falls_back(harm, trained, train, weights, at_step, saving_every_step, tmp_path, caplog):
    at_step("t2i", 10, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", steps=20)
    newest = max((tmp_path / "run" / "checkpoints" / "t2i").iterdir())
    newest.write_bytes(harm(newest.read_bytes()))
    assert weights(train(tmp_path / "run", steps=20)) == weights(trained)
    assert "Falling back to the checkpoint before it" in caplog.text


def test_a_loss_that_is_not_finite_stops_with_the_last_good_state(train, at_step, monkeypatch, tmp_path):
    poison, kl = [1.0], G_LOSSES["kl"]
    monkeypatch.setitem(G_LOSSES, "kl", Loss(lambda step: kl(step) * poison[0]))
    at_step("t2i", 5, lambda: poison.insert(0, float("nan")))
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVE_COST", float("inf"))
    with pytest.raises(InputError, match=r"'kl' became nan at step 6.*last good state.*step 5"):
        train(tmp_path / "run", steps=20)
    state, history = last_state(tmp_path / "run", "t2i")
    assert history["step"] == 5
    assert all(tensor.isfinite().all() for tensor in state.values())


def test_two_commands_cannot_write_one_run(copied, cli):
    with FileLock(copied / ".lock"):
        second = cli("run", "--out", copied, "--steps", 30)
    assert (second.code, "Another command is writing" in second.err) == (2, True)


@pytest.mark.parametrize("name", ["thesis.txt", "run.json"])
def test_a_folder_that_is_not_a_run_is_left_alone(name, train, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}', encoding="utf-8")
    with pytest.raises(InputError, match="not a run"):
        train(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--seed", 1], "seed is 0, not 1"),
        (["--set", "t2i.batch=2"], "t2i.batch is 4, not 2"),
        (["--recipe", "attngan"], "other settings"),
    ],
)
def test_conflicting_settings_are_refused(options, named, copied, cli):
    before = (copied / "run.json").read_bytes()
    refused = cli("run", "--out", copied, *options)
    assert (refused.code, named in refused.err) == (2, True)
    assert (copied / "run.json").read_bytes() == before


def test_changed_data_is_refused_and_moved_data_is_not(train, folder, index, tmp_path):
    data = folder()
    run = train(tmp_path / "run", data)
    moved = data.rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="is not there"):
        train(run, steps=4)
    assert index(train(run, moved, steps=4))["stages"][-1]["step"] == 4
    next(moved.glob("*.txt")).write_text("another caption", encoding="utf-8")
    with pytest.raises(InputError, match="other data"):
        train(run, moved, steps=5)


def test_a_finished_run_is_left_as_it_is(copied, cli, weights, trained):
    assert "is finished" in cli("run", "--out", copied).err
    assert weights(copied) == weights(trained)


def test_training_longer_equals_never_stopping(train, weights, trained, tmp_path):
    train(tmp_path / "run", steps=20, settings={"t2i.steps": 10})
    assert weights(tmp_path / "run") != weights(trained)
    assert weights(train(tmp_path / "run", steps=20)) == weights(trained)


def test_the_best_weights_outlast_a_stop(train, weights, index, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "validation_gap", lambda step: 8)
    validate_ema, worse = (
        Trainer.validate_ema,
        lambda trainer: -int(next(iter(trainer.optimisers["encoders"].state.values()))["step"]),
    )
    monkeypatch.setattr(Trainer, "validate_ema", lambda self: (validate_ema(self)[0], {"log_likelihood": worse(self)}))
    at_best = train(tmp_path / "eight", steps=8, stage="encoders")
    train(tmp_path / "run", steps=12, stage="encoders")
    longer = train(tmp_path / "run", steps=20, stage="encoders")
    assert (index(longer)["stages"][0]["step"], index(longer)["stages"][0]["result"]["step"]) == (20, 8)
    assert weights(longer) == weights(at_best)


def test_earlier_generators_outlast_a_collapse(train, weights, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(loop, "validation_gap", lambda step: 8)
    validate_ema, steps = Trainer.validate_ema, iter([5.0, 1.0, 1.0])

    def collapsing(self):
        state, figures = validate_ema(self)
        return state, figures | ({"closeness": next(steps)} if "closeness" in figures else {})

    early = weights(train(tmp_path / "early", settings={"t2i.steps": 8}))["generator.safetensors"]
    monkeypatch.setattr(Trainer, "validate_ema", collapsing)
    run = train(tmp_path / "run", settings={"t2i.steps": 16})
    assert weights(run)["generator.safetensors"] == early
    assert "collapsed by step 16" in caplog.text


def test_stages_one_by_one_equal_the_whole_job(train, weights, trained, tmp_path):
    assert len(weights(train(tmp_path / "run", steps=20, stage="encoders"))) == 3
    assert len(weights(train(tmp_path / "run", steps=20, stage="caption"))) == 4
    assert weights(train(tmp_path / "run", steps=20, stage="t2i")) == weights(trained)


def test_a_stage_that_others_were_built_on_stays(copied, train, weights, trained, caplog):
    assert weights(train(copied, steps=30, stage="encoders")) == weights(trained)
    assert "stays as it is" in caplog.text


def test_lost_weights_come_back_from_the_checkpoint(copied, train, weights, trained):
    (copied / "components" / "captioner.safetensors").unlink()
    restored = weights(train(copied, steps=20, settings={"caption.steps": 30}))
    assert restored == weights(trained)


def test_minutes_become_stored_steps(train, index, monkeypatch, tmp_path):
    now, step = [0.0], Trainer.advance

    def a_second_a_step(self, number):
        now[0] += 1
        return step(self, number)

    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(Trainer, "advance", a_second_a_step)
    shares = {"encoders.share": 1, "caption.share": 1, "t2i.share": 2}
    stored = index(train(tmp_path / "run", minutes=1, settings=shares))
    # Each stage plans for 98% of its share, and leaves the rest to the later ones.
    assert [(stage["step"], stage["steps"]) for stage in stored["stages"]] == [(14, 14), (15, 15), (30, 30)]
    stored = index(train(tmp_path / "run", minutes=1.5, settings=shares))
    assert [stage["step"] for stage in stored["stages"]] == [14, 15, 60]
    assert stored["seconds"] == 89


def test_fine_tuning_keeps_the_old_weights_and_adds_new_words(trained, train, folder, tmp_path):
    data = folder(caption=lambda example: f"a shiny {example.label}")
    slow = {f"{stage}.optimiser.rate": 1e-9 for stage in ("encoders", "caption", "t2i.generator")}
    old, new = Run.open(trained), Run.open(train(tmp_path / "new", data, start_from=trained, settings=slow))
    assert new.vocabulary.words == (*old.vocabulary.words, "shiny")
    for component, name in [("text_encoder", "embedding"), ("captioner", "output"), ("generator", "first.linear")]:
        before, after = (run.load_weights(component)[f"{name}.weight"] for run in (old, new))
        torch.testing.assert_close(after[: len(before)], before)
    model = mirrorlab.load(new.path)
    assert model.generate("a shiny red circle") != model.generate("a red circle")


def test_stored_files_name_no_device_and_hold_no_pickle(trained):
    endings = {path.suffix for path in trained.rglob("*.*") if path.name not in (".lock", ".mirrorlab-outputs")}
    assert endings == {".json", ".safetensors", ".html", ".png"}
    assert "cpu" not in (trained / "run.json").read_text(encoding="utf-8")


def test_training_leaves_the_callers_random_state_alone(train, tmp_path):
    before = torch.get_rng_state()
    train(tmp_path / "run")
    assert torch.equal(torch.get_rng_state(), before)
