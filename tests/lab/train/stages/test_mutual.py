"""Joint and semi-supervised training, another run's re-describer, and the keys of stages."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.corpus.scenes import generate
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.settings import RunSettings
from mirrorlab.t2i.models import GanTable
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.train.stages.identity import identity_of

MUTUAL = {"pictures": 0.5, "captioner": "joint", "captions": 0.5, "after": 1, "batch": 4}
SEMI = {"unpaired.kept": 0.25, "mutual": MUTUAL}


@pytest.fixture(scope="module")
def semi(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("semi") / "run", settings=SEMI)


def test_new_settings_leave_released_keys_as_they_are():
    run = Run.open(Path(__file__).parents[2] / "stored" / "format-1")
    keys = [stage.key(run.index.data.fingerprint) for stage in stage_graph(run.settings).values()]
    assert keys == ["4772dee346342322", "6ad08c391069cb27", "f1410a838e854d82"]


def test_a_later_setting_counts_only_where_it_is_changed():
    class Gan(GanTable):
        novelty: float = 0.5

    class Later(RunSettings):
        t2i: Gan = Gan()

    before = identity_of(RunSettings(t2i={"batch": 4}), "t2i")
    assert identity_of(Later(t2i={"batch": 4}), "t2i") == before
    assert identity_of(Later(t2i={"batch": 4, "novelty": 0}), "t2i") == before | {"t2i.novelty": 0}


def test_a_joint_captioner_moves_and_is_the_one_served(semi):
    parts = open_pipeline(semi, "cpu").components
    served, earlier = parts.trained("captioner").state_dict(), parts.run.load_weights("captioner")
    assert torch.equal(served["output.weight"], parts.run.load_weights("joint_captioner")["output.weight"])
    assert not torch.equal(served["output.weight"], earlier["output.weight"])
    (row,) = json.loads((semi / "logs" / "t2i.json").read_text(encoding="utf-8"))
    assert all(row[f"captioner/{term}"] > 0 for term in ("real", "generated", "captions"))


def test_a_continued_run_equals_an_unbroken_one(semi, train, weights, tmp_path):
    earlier = {"encoders.steps": 3, "caption.steps": 3}
    train(tmp_path, steps=2, settings=SEMI | earlier)
    assert weights(train(tmp_path, steps=3, settings=SEMI | earlier)) == weights(semi)


def test_the_hidden_pairing_is_never_used(semi, train, weights, monkeypatch, tmp_path):
    parts = open_pipeline(semi, "cpu").components
    kept = StageContext(parts, load_data(None, parts.run.settings, True), True).paired_rows
    corpus = generate.scenes(16, 48)
    examples = corpus.splits["train"]
    hidden = np.setdiff1d(np.arange(48), kept)
    for row, other in [(row, examples[at]) for row, at in zip(hidden, np.roll(hidden, 1), strict=True)]:
        examples[row] = replace(examples[row], captions=other.captions, label="all alike")
    monkeypatch.setattr(generate, "scenes", lambda *_: corpus)
    assert len(kept) == 12
    assert weights(train(tmp_path, settings=SEMI)) == weights(semi)


def test_own_images_and_captions_teach_and_may_not_change(semi, train, weights, tmp_path):
    (pictures := tmp_path / "pictures").mkdir()
    for number in range(40):
        Image.new("RGB", (20, 30), (6 * number, 0, 0)).save(pictures / f"{number}.png")
    (pictures / "broken.png").write_bytes(b"no image")
    (captions := tmp_path / "captions.txt").write_text("red cross\r\n\r\nzebra\r\n" * 200, encoding="utf-8-sig")
    own = {"unpaired.pictures": str(pictures), "unpaired.captions": str(captions)}
    run = train(tmp_path / "run", settings=SEMI | own)
    differing = {name for name, stored in weights(run).items() if stored != weights(semi)[name]}
    assert differing == {f"{name}.safetensors" for name in ("generator", "discriminator", "joint_captioner")}
    captions.write_text("a blue square", encoding="utf-8")
    with pytest.raises(mirrorlab.InputError, match="have changed"):
        train(run, steps=4, settings=SEMI | own)


def test_another_runs_redescriber_teaches_and_is_kept(copied, train, weights, tmp_path):
    options = {"stage": "t2i", "settings": {"redescriber": str(copied), "encoders.steps": 1}}
    run = train(tmp_path / "run", steps=1, **options)
    shutil.rmtree(copied)
    train(run, steps=2, **options)
    without = {"t2i.generator.losses.redescription": 0, "encoders.steps": 1}
    plain = train(tmp_path / "plain", steps=2, stage="t2i", settings=without)
    assert "captioner.safetensors" not in weights(run)
    assert weights(run)["generator.safetensors"] != weights(plain)["generator.safetensors"]


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        ("mutual.pictures=0.5", "lower unpaired.kept"),
        ("unpaired.pictures=here", "Set mutual.pictures"),
        ("unpaired.kept=0.5 mutual.captions=1", "mutual.captioner=joint"),
        ("unpaired.kept=0", "unpaired.kept cannot be 0"),
        ("unpaired.pictures=nowhere mutual.pictures=0.5", "must name a folder"),
        ("mutual.captioner=joint redescriber=other", "stays frozen"),
        ("redescriber=nowhere", "nowhere is not a run"),
    ],
)
def test_a_mistake_is_named_before_training(assignments, said, cli, micro, tmp_path):
    done = cli("run", "--out", tmp_path / "run", "--recipe", micro, *(f"--set={one}" for one in assignments.split()))
    assert (done.code, said in done.err, (tmp_path / "run").exists()) == (2, True, False)
