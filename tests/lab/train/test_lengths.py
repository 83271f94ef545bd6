"""The floor of steps, what ends a stage, and what trains it on."""

import logging
from pathlib import Path

import pytest

from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import FOLDER, built_in, load_recipe
from mirrorlab.runs.settings import flattened, parse_settings
from mirrorlab.train.request import Request
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training import loop
from mirrorlab.training.trainer import Trainer

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
NOTHING = dict.fromkeys(("data", "recipe", "preset", "minutes", "steps", "seed", "start_from", "encoders"))


def resolved(earlier=None, **options):
    return Request(**NOTHING | {"settings": {}} | options).resolve(earlier)[2]


@pytest.fixture
def encoders(train, tmp_path, caplog):
    """Trains that stage, of 4 epochs of 2 steps, and gives its step and what ended it."""
    caplog.set_level(logging.INFO, "mirrorlab")

    def call(minutes, **own):
        settings = {"scenes": 16} | {f"encoders.{name}": value for name, value in own.items()}
        record = Run.open(train(tmp_path, stage="encoders", minutes=minutes, settings=settings)).stage("encoders")
        return record.step, record.ended_by

    return call


def test_small_data_reaches_the_floor_and_more_minutes_train_on_in_proportion(encoders, caplog):
    assert encoders(10, min_steps=10) == (10, "min_steps")
    assert "ended at its floor (encoders.min_steps)" in caplog.text
    assert encoders(10) == (10, "min_steps")
    assert "A larger --minutes or --steps trains its encoders stage longer" in caplog.text
    assert encoders(15) == (15, "min_steps")


def test_more_minutes_also_train_past_the_presets_epochs(encoders):
    assert encoders(10, min_steps=1) == (8, "epochs")
    assert encoders(20) == (16, "min_steps")


def test_the_users_epochs_are_exact_and_are_named(encoders, caplog):
    assert encoders(10, epochs=2) == (4, "epochs")
    assert encoders(20) == (4, "epochs")
    assert "adds no step" in caplog.text and "encoders.epochs limits its encoders stage to 2 epochs" in caplog.text
    assert encoders(20, epochs=3) == (6, "epochs")


def test_the_users_steps_are_exact_and_are_named(encoders, caplog):
    assert encoders(10, steps=3) == encoders(20, steps=3) == (3, "steps")
    assert "encoders.steps gives its encoders stage 3 steps" in caplog.text


def test_patience_waits_for_the_floor_and_a_larger_budget_trains_past_it(train, monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.INFO, "mirrorlab")
    monkeypatch.setattr(loop.Loop, "stalled", lambda self: self.history.step >= 2)

    def caption(minutes, **own):
        settings = {"encoders.steps": 1} | {f"caption.{name}": value for name, value in own.items()}
        record = Run.open(train(tmp_path, stage="caption", minutes=minutes, settings=settings)).stage("caption")
        return record.step, record.ended_by

    assert caption(10, patience=1) == caption(20) == (2, "patience")
    assert "caption.patience ends its caption stage" in caplog.text and "--set caption.min_steps=4" in caplog.text
    assert caption(20, min_steps=4) == (4, "patience")
    assert caption(30) == (6, "patience")


def test_stages_that_got_no_time_are_trained_when_the_command_is_repeated_with_more(train, index, tmp_path):
    epochs = {f"{stage}.epochs": 1 for stage in ("encoders", "caption", "t2i")}
    for minutes, expected in ((1e-6, [(1, "time")] * 3), (10, [(8, "epochs"), (8, "epochs"), (12, "epochs")])):
        stages = index(train(tmp_path, minutes=minutes, settings=epochs))["stages"]
        assert [(stage["step"], stage["ended_by"]) for stage in stages] == expected


def test_encoders_that_the_clock_cut_short_train_on_but_borrowed_ones_stay(train, index, tmp_path):
    first = train(tmp_path / "first", stage="encoders", minutes=1e-6)
    borrower = train(tmp_path / "borrower", stage="caption", steps=2, encoders=first)
    assert [stage["step"] for stage in index(borrower)["stages"]] == [1, 2]
    assert [stage["step"] for stage in index(train(first, stage="caption", steps=2))["stages"]] == [2, 2]


@pytest.mark.parametrize(("preset", "has_floor"), [("tiny", True), ("laptop", True), ("paper", False)])
def test_every_stage_has_a_floor_but_the_papers_schedules_stay_exact(preset, has_floor):
    for name in built_in():
        stages = stage_graph(parse_settings(load_recipe(name).values(preset))).values()
        assert {stage.settings.min_steps > 0 for stage in stages if stage.takes_steps} == {has_floor}, name


def test_epochs_in_a_recipe_file_take_away_that_stages_floor(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "attngan"\ncaption.epochs = 2', encoding="utf-8")
    settings = resolved(recipe=str(tmp_path / "mine.toml"))
    assert (settings.caption.min_steps, settings.encoders.min_steps) == (0, 300)


def test_a_stored_run_gets_no_floor_but_a_run_that_starts_from_one_does(micro):
    for recipe in (None, str(micro)):
        values = flattened(resolved(Run.open(FORMAT_1), recipe=recipe, minutes=9).model_dump())
        assert {value for name, value in values.items() if name.endswith(("min_steps", "drop_copies"))} == {0}
    tuned = resolved(start_from=FOLDER.parent / "shipped", minutes=9)
    assert (tuned.caption.min_steps, tuned.t2i.min_steps, tuned.unpaired.drop_copies) == (300, 5000, True)


def test_on_two_validation_images_the_latest_weights_are_kept(train, folder, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "validation_gap", lambda step: 8)
    validate_ema, falling = Trainer.validate_ema, iter(range(0, -99, -1))

    def ever_worse(trainer):
        weights, figures = validate_ema(trainer)
        return weights, figures | dict.fromkeys(figures.keys() & {"log_likelihood", "cider_d"}, next(falling))

    monkeypatch.setattr(Trainer, "validate_ema", ever_worse)
    run = Run.open(train(tmp_path / "run", folder(), steps=9, settings={"t2i.steps": 1}))
    assert run.index.data.pictures["val"] == 2
    assert [record.result["step"] for record in run.index.stages] == [9, 9, 1]
    assert "validation/damsm_accuracy" not in run.stage("t2i").result
