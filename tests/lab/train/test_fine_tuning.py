from pathlib import Path

import pytest

import mirrorlab
from mirrorlab.runs.folder import Run

EARLY = ("text_encoder", "trunk", "damsm", "captioner")


def test_frozen_stages_keep_their_weights_and_their_words(trained, folder, cli, weights, tmp_path):
    data = folder(caption=lambda example: f"{example.captions[0]} zebra")
    options = ["--start-from", trained, "--steps", 2, "--set", "report.write=false", "--device", "cpu"]
    done = cli("run", data, "--out", tmp_path / "run", "--freeze", "encoders,caption", *options)
    assert (done.code, "'zebra' stay unknown" in done.err) == (0, True)
    before, after = weights(trained), weights(tmp_path / "run")
    kept = {name.partition(".")[0] for name in before if before[name] == after[name]}
    assert kept == {*EARLY}
    assert cli("run", data, "--out", tmp_path / "next", *options[2:], "--start-from", tmp_path / "run").code == 0
    assert Run.open(tmp_path / "next").stage("encoders").step == 2


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"t2i.frozen": True}, "--set encoders.frozen=true"),
        ({"encoders.frozen": True, "caption.frozen": True, "caption.hidden": 5}, "no captioner that fits"),
    ],
)
def test_a_refusal_leaves_no_run(settings, said, trained, train, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=said):
        train(tmp_path / "run", start_from=trained, settings=settings)
    assert not (tmp_path / "run").exists()


def test_freezing_needs_weights(train, tmp_path):
    with pytest.raises(mirrorlab.InputError, match="Add --start-from"):
        train(tmp_path / "run", settings={"encoders.frozen": True})


def test_another_recipe_takes_the_weights_that_fit(trained, train, tmp_path, caplog):
    train(tmp_path / "run", recipe=Path(__file__).parents[1] / "micro-latent.toml", start_from=trained, steps=1)
    assert "The generator takes 0 of" in caplog.text
    assert "The text_encoder takes" not in caplog.text


def test_an_experiment_takes_start_from_and_encoders(trained, micro, weights, tmp_path):
    (tmp_path / "plan.toml").write_text(
        f"recipe = '{micro}'\nseeds = [0]\nsteps = 1\ncycles.measures = []\n[variants.scratch]\n"
        f"[variants.tuned]\nstart_from = '{trained}'\n[variants.lent]\nencoders = '{trained}'\n",
        encoding="utf-8",
    )
    assert not mirrorlab.experiment(tmp_path / "plan.toml", tmp_path / "out", devices="cpu", quiet=True)["failures"]
    runs = {name: tmp_path / "out" / "runs" / f"{name}-seed-0" for name in ("scratch", "tuned", "lent")}
    encoders = {name: weights(run)["text_encoder.safetensors"] for name, run in runs.items()}
    assert encoders["lent"] == weights(trained)["text_encoder.safetensors"]
    assert len({*encoders.values()}) == 3
    assert Run.open(runs["tuned"]).index.started_from == trained.name
    changed = (tmp_path / "plan.toml").read_text(encoding="utf-8").replace("start_from", "# start_from")
    (tmp_path / "plan.toml").write_text(changed, encoding="utf-8")
    with pytest.raises(mirrorlab.InputError, match="another start_from"):
        mirrorlab.experiment(tmp_path / "plan.toml", tmp_path / "out", devices="cpu", quiet=True)


@pytest.mark.parametrize("name", ["generator", "captioner", "text"])
def test_freezing_what_is_no_stage_lists_the_stages(name, cli, tmp_path):
    done = cli("run", "--out", tmp_path, "--start-from", "builtin", "--freeze", name)
    assert done.code == 2
    assert "Choose from: encoders, caption, scst, discriminative, prior, layout, sketch, t2i" in done.err


@pytest.mark.parametrize("how", ["start_from", "encoders"])
def test_a_parent_that_learned_the_hidden_pairs_is_refused(how, trained, train, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=r"learned from pairs that unpaired\.kept hides"):
        train(tmp_path / "run", **{how: trained}, settings={"unpaired.kept": 0.5})
    half = train(tmp_path / "half", stage="encoders", steps=1, settings={"unpaired.kept": 0.5})
    train(tmp_path / "run", **{how: half}, stage="caption", steps=1, settings={"unpaired.kept": 0.5})
