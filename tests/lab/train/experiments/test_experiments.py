import json
import os
import shutil
import subprocess
import sys
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import mirrorlab
from mirrorlab.runs.data import read_splits
from mirrorlab.runs.folder import Run
from mirrorlab.train.experiments import workers
from mirrorlab.train.experiments.answers import sentence
from mirrorlab.train.experiments.page import decided
from mirrorlab.train.experiments.plan import folder_name, make_plan
from mirrorlab.train.experiments.run import dry_run_report
from mirrorlab.train.experiments.standing import settled
from mirrorlab.train.experiments.summary import compare
from mirrorlab.train.experiments.tasks import SCORING, make_tasks
from mirrorlab.training.trainer import Trainer

MICRO = Path(__file__).parents[2] / "micro.toml"
EXAMPLES = sorted((Path(__file__).parents[4] / "examples").glob("*.toml"))
ODD = "<script>alert(1)</script>/../=1+1"
BASE = f"recipe = {json.dumps(str(MICRO))}\nsteps = 2\n"
MAIN = f"""{BASE}
question = "<img src=x onerror=alert(2)>"
seeds = [0, 1]
seeds_vary = "gan"
cycles = {{ samples = 4, rounds = 2 }}
variants.plain.settings.t2i.generator.losses.redescription = 0
variants."{ODD}" = {{}}
variants.broken.settings.caption.optimiser.rate = 1e30
"""
# Ends its own process without any cleaning up, and then the command's, in the second step of the second GAN.
KILLER = """
import multiprocessing, os, signal
from mirrorlab.training import loop
from mirrorlab.training.trainer import Trainer

loop.SAVE_SECONDS, loop.SAVE_COST, step = 0, float("inf"), Trainer.advance

def stepping(self, number):
    if (*self.key, number) == (1, "t2i", 1):
        os.kill(multiprocessing.parent_process().pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        signal.pause() if hasattr(signal, "pause") else multiprocessing.Event().wait()
    return step(self, number)

Trainer.advance = stepping
"""
# Makes a file in the second step, and saves no checkpoint unasked.
FLAG = """
import pathlib
from mirrorlab.training import loop
from mirrorlab.training.trainer import Trainer

loop.SAVE_SECONDS, step = float("inf"), Trainer.advance

def stepping(self, number):
    if number == 1:
        pathlib.Path({!r}).touch()
    return step(self, number)

Trainer.advance = stepping
"""


def written(folder, text):
    (path := folder / "question.toml").write_text(text, encoding="utf-8")
    return path


def steps_taken(patch):
    taken, step = [], Trainer.advance
    patch.setattr(Trainer, "advance", lambda self, number: taken.append((*self.key, number)) or step(self, number))
    return taken


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The file, the folder, the report, and every step that was trained."""
    folder = tmp_path_factory.mktemp("experiment")
    with pytest.MonkeyPatch.context() as patch:
        taken = steps_taken(patch)
        report = mirrorlab.experiment(file := written(folder, MAIN), folder / "out", devices="cpu", quiet=True)
    return file, folder / "out", report, taken


def test_shared_stages_train_once_and_every_run_is_ordinary(finished, train, weights, tmp_path):
    _, out, report, taken = finished
    begun = [key[:2] for key in taken if key[2:] == (0,)]
    shared = [(-1, "encoders"), (-1, "caption"), (0, "encoders"), (0, "caption"), (0, "caption")]  # the last is broken
    assert sorted(begun) == sorted([*shared, *[(0, "t2i"), (1, "t2i")] * 2])
    first, second = (out / report["variants"][1]["runs"][seed] for seed in "01")
    assert weights(second) == weights(train(tmp_path / "alone", steps=2, settings={"gan_seed": 1}))
    differing = {name for name, stored in weights(first).items() if stored != weights(second)[name]}
    assert differing == {"generator.safetensors", "discriminator.safetensors"}
    assert report["variants"][1]["same_for_all_seeds"] == ["encoders", "caption"]


def test_the_report_has_paired_differences_protocols_and_failures(finished):
    _, out, report, _ = finished
    assert json.loads((out / "report.json").read_text(encoding="utf-8")) == report
    base, other = (variant["scores"]["redescription_independent"] for variant in report["variants"][:2])
    assert other["difference"]["seeds"] == {seed: other["seeds"][seed] - base["seeds"][seed] for seed in "01"}
    assert ("difference" in base, other["protocol"]["judge_in_training"]) == (False, False)
    assert report["variants"][1]["scores"]["redescription_own"]["protocol"]["judge_in_training"]
    assert [(one["variant"], one["seed"]) for one in report["failures"]] == [("broken", 0), ("broken", 1)]
    assert all("caption of 'broken'" in one["reason"] for one in report["failures"])


def test_pairing_removes_what_the_seeds_share():
    def runs(*values):
        return {seed: {"scores": {"x": {"value": value, "protocol": {"a": seed}}}} for seed, value in enumerate(values)}

    score = compare(runs(11, 22, 33, 99), runs(10, 20, 30))["x"]
    assert score["difference"]["value"] == 2
    assert score["difference"]["interval"] == pytest.approx([2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5], abs=1e-3)
    assert score["protocol"] == {"a": [0, 1, 2, 3], "judge_in_training": False}
    assert "interval" not in compare(runs(1), runs(2))["x"]["difference"]


def test_again_it_retries_only_what_failed_and_refuses_changes(finished, cli, monkeypatch, tmp_path):
    file, out, taken = finished[0], shutil.copytree(finished[1], tmp_path / "moved"), steps_taken(monkeypatch)
    done = cli("experiment", file, "--out", out, "--device", "cpu")
    assert (done.code, done.out.strip(), {key[1] for key in taken}) == (1, str(out / "report.html"), {"caption"})
    assert json.loads((out / "report.json").read_text(encoding="utf-8"))["variants"] == finished[2]["variants"]
    for change, said in (("steps = 3", "2 steps of encoders, not 3"), ("steps = 2\nsettings.t2i.batch = 6", "is 4")):
        done = cli("experiment", written(tmp_path, MAIN.replace("steps = 2", change)), "--out", out)
        assert (done.code, said in done.err) == (2, True)
    with FileLock(out / ".lock"):
        assert "Another command is writing" in cli("experiment", file, "--out", out).err
    assert "left alone" in cli("experiment", file, "--out", tmp_path).err


@pytest.mark.slow
def test_killed_with_two_workers_it_continues_to_the_same_weights(finished, weights, monkeypatch, tmp_path):
    file = written(tmp_path, f'{BASE}seeds = [0, 1]\nseeds_vary = "gan"\ncycles.measures = []\nvariants.only = {{}}')
    # Rounding depends on the number of threads, which the workers would halve.
    same_threads = f"import torch\ntorch.set_num_threads({torch.get_num_threads()})"
    (tmp_path / "killer.py").write_text(KILLER + same_threads, encoding="utf-8")
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    command = [
        sys.executable,
        "-m",
        "mirrorlab",
        "experiment",
        file,
        "--out",
        tmp_path / "out",
        "--plugin",
        "killer.py",
    ]
    # This returns only when the workers, which hold its pipes, have ended too.
    killed = subprocess.run([*command, *["--device", "cpu"] * 2], cwd=tmp_path, capture_output=True, timeout=300)
    assert killed.returncode == -9 or os.name == "nt", killed.stderr
    taken = steps_taken(monkeypatch)
    report = mirrorlab.experiment(file, tmp_path / "out", devices="cpu", quiet=True)
    assert [key for key in taken if key[0] == 1 or key[1] in ("encoders", "caption")] == [(1, "t2i", 1)]
    for seed, folder in report["variants"][0]["runs"].items():
        assert weights(tmp_path / "out" / folder) == weights(finished[1] / finished[2]["variants"][1]["runs"][seed])


def test_one_redescriber_serves_variants_whose_text_encoders_differ(weights, tmp_path):
    text = f"{BASE}seeds = [0]\ncycles.measures = []\nredescriber = {{}}\n"
    text += "variants.a = {}\nvariants.b.settings.text.width = 6"
    assert not mirrorlab.experiment(written(tmp_path, text), tmp_path / "out", devices="cpu", quiet=True)["failures"]
    first, second = sorted((tmp_path / "out" / "runs").iterdir())
    assert weights(first)["text_encoder.safetensors"] != weights(second)["text_encoder.safetensors"]
    assert weights(first / "redescriber") == weights(second / "redescriber") != {}


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_shows_text_as_text_and_fits(width, finished, page):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((finished[1] / "report.html").as_uri())
    assert page.inner_text("h1") == "<img src=x onerror=alert(2)>"
    labels = page.eval_on_selector_all(
        "#scores td", "cells => cells.map(cell => getComputedStyle(cell, ':before').content)"
    )
    assert ODD in (page.inner_text("#scores") if width > 600 else "".join(labels))
    assert ODD in page.inner_text("#differences")
    assert page.locator("#scores").bounding_box()["width"] < width
    assert "2 of 6 runs failed" in page.inner_text("#failures")
    assert "seeds vary only the GAN" in page.inner_text("body")
    assert page.evaluate("document.scripts.length") == 0
    assert page.evaluate("document.images.length > 8 && [...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    row = page.locator("#scores tr", has_text="cheating_gap_jpeg")
    row.locator("summary").click()
    assert "judge served training" in row.inner_text() and "JPEG of quality 75" in row.inner_text()


def test_the_page_prints_whole_and_gives_a_shared_captioner_no_interval(finished, page, lost_in_print):
    assert not lost_in_print(finished[1] / "report.html")
    for name, intervals in {"cider_d": 0, "redescription_independent": 3}.items():
        row = page.locator("#scores tr", has=page.get_by_text(name, exact=True))
        assert row.locator(".interval").count() == intervals


def test_seeds_that_agree_decide_nothing():
    def runs(value):
        return {seed: {"scores": {"x": {"value": value, "protocol": {}}}} for seed in range(3)}

    score = compare(runs(0.7), runs(0.1))["x"]
    assert ("interval" in score, decided(score["difference"])) == (False, False)
    assert "equal differences give no interval" in sentence("a", "x", score["difference"], "undecided")


@pytest.mark.parametrize("shared", [False, True])
def test_with_one_seed_the_page_says_which_differences_have_intervals(shared, finished, page, cli, tmp_path):
    text = MAIN.replace("[0, 1]", "[0]").partition("variants.broken")[0]
    text += "variants.picked.settings = { sampling.best_of = 2, t2i.generator.losses.redescription = 0 }" * shared
    out = shutil.copytree(finished[1], tmp_path / "out")
    done = cli("experiment", written(tmp_path, text), "--out", out, "--device", "cpu")
    assert "has an interval only where a variant shares the baseline's trained models" in done.err
    page.goto((out / "report.html").as_uri())
    assert (page.locator("#scores .interval").count() > 0) == shared
    assert ("marked “by prompt” have intervals" if shared else "have no intervals") in page.inner_text("#one-seed")


def test_any_name_gives_a_plain_folder_of_its_own():
    names = [folder_name(name, 0) for name in (ODD, "..", "a b", "a-b", "A-b", "猫", "con", "x" * 300, "x" * 301)]
    assert len(set(names)) == len(names)
    assert all(len(name) < 60 and name.replace("-", "").isalnum() and name.isascii() for name in names)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("seed = [1]", "Did you mean 'seeds'?"),
        ("seeds = [1, 1]", "seed twice"),
        ('baseline = "frist"', "Did you mean 'first'?"),
        ('data = "absent"', "absent does not exist"),
        ('variants.b.recipe = "atngan"', "variant 'b': Unknown recipe 'atngan'. Did you mean 'attngan'?"),
        ("variants.b.setings = {}", "Did you mean 'settings'?"),
        ("variants.b.settings.t2i.bacth = 2", "Did you mean 't2i.batch'?"),
        ("variants.b.settings.t2i.steps = 9", "experiment's to give"),
        ("variants.b.settings.size = 32", "differ in size"),
        ('variants.b.settings.trunk.name = "no_such_network"', "no_such_network"),
        ('cycles.measures = ["drfit"]', "Did you mean 'drift'?"),
        ('judge.run = "absent"', "is not a run"),
        ('settings.trunk.name = "resnet18"\njudge.settings.trunk.name = "resnet18"', "also serves training"),
        ("settings.unpaired.kept = 0.5\nredescriber = {}", "pairs that unpaired.kept hides"),
        (f"seeds = {list(range(1001))}", "the limit is 1,000"),
        ("cycles.rounds = 1000000000", "equal to 1000"),
        ("[[", "not valid TOML"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_before_anything_trains(text, said, cli, tmp_path):
    done = cli("experiment", written(tmp_path, f"{BASE}variants.first = {{}}\n{text}"), "--out", tmp_path / "out")
    assert (done.code, (tmp_path / "out").exists()) == (2, False)
    assert said in done.err


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_is_valid_and_its_variants_differ(file, tmp_path):
    """The built-in model stands in for the run that some start from."""
    (tmp_path / file.name).write_bytes(file.read_bytes().replace(b"../runs/flickr8k", b"builtin"))
    shutil.copytree(file.with_name("research"), tmp_path / "research")
    plan = make_plan(tmp_path / file.name, tmp_path / "out")
    stages = [task.what for task in make_tasks(plan)[0]]
    trained = stages.count(plan.members[-1].stages[-1].name)
    assert stages.count(SCORING) == len(plan.definition.seeds) * len(plan.definition.variants) >= trained
    without_that_stage = {"partner-sampling": 4, "discriminative": 1}.get(file.stem, 0)  # variants
    assert trained == stages.count(SCORING) - without_that_stage * len(plan.definition.seeds)
    if file.stem == "partner-sampling":  # all of its variants sample one model
        assert (trained, stages.count("encoders"), stages.count(SCORING)) == (1, 1, 5)
    else:
        assert trained >= 6
        assert stages.count("encoders") < trained or plan.redescriber


def test_an_edited_report_needs_overwrite_and_one_of_the_first_release_does_not(finished, cli, tmp_path):
    out = shutil.copytree(finished[1], tmp_path / "out")
    (out / "report.html").write_bytes(b"my notes")
    done = cli("experiment", finished[0], "--out", out)
    assert (done.code, "--overwrite" in done.err, (out / "report.html").read_bytes()) == (2, True, b"my notes")
    done = cli("experiment", finished[0], "--out", out, "--dry-run", "--overwrite")
    assert (done.code, "The first steps of 'broken', seed 0 failed" in done.err) == (0, True)
    (out / ".mirrorlab-outputs").unlink()
    assert cli("experiment", finished[0], "--out", out, "--dry-run").code == 0


def test_data_options_outrank_the_file_for_every_run(tmp_path):
    text = f'{BASE}settings.data = {{ caption_column = "a", sheet = "s" }}\nvariants.only = {{}}'
    plan = make_plan(written(tmp_path, text), tmp_path, tmp_path, reading={"caption_column": "b"})
    read = {(one.settings.data.caption_column, one.settings.data.sheet) for one in (*plan.members, *plan.helpers)}
    assert (read, len(plan.helpers)) == ({("b", "s")}, 1)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("steps = 2\ncycles.best_of = 3", "cycles.best_of has no effect"),
        ("steps = 2\ncycles.measures = []\njudge.steps = 5", "[judge] has no effect"),
        ("steps = { encoders = 2, caption = 2, t2i = 2, scst = 2 }", "steps.scst has no effect"),
    ],
)
def test_a_key_without_effect_is_named(text, said, caplog, tmp_path):
    make_plan(written(tmp_path, f"{BASE.replace('steps = 2', text)}variants.only = {{}}"), tmp_path)
    assert said in caplog.text


SAME_TWICE = """
recipe = "dfgan"
steps = 2
variants.plain = {}
variants.memory.settings.t2i.generator.refiner = "memory"
"""


def test_variants_that_differ_only_in_unread_keys_are_refused(cli, tmp_path):
    done = cli("experiment", written(tmp_path, SAME_TWICE), "--out", tmp_path / "out")
    assert done.code == 2
    assert "'plain' and 'memory' differ only in settings without effect (t2i.generator.refiner: " in done.err
    assert not (tmp_path / "out" / "runs").exists()


def test_such_an_experiment_can_be_finished_once_begun(trained, caplog, tmp_path):
    shutil.copytree(trained, tmp_path / "runs" / folder_name("plain", 0))
    make_plan(written(tmp_path, SAME_TWICE), tmp_path)
    assert "so they train the same model" in caplog.text


def test_unread_keys_beside_a_real_difference_get_a_warning(caplog, tmp_path):
    more = """
variants.memory.settings.t2i.generator.noise = 7
variants.stacked.recipe = "attngan"
settings.t2i.generator.residual_blocks = 1
settings.t2i.generator.frames = 3
settings.report = { write = false, samples = 8 }
"""
    make_plan(written(tmp_path, SAME_TWICE + more), tmp_path)
    assert "t2i.generator.refiner has no effect in the variant 'memory'" in caplog.text
    assert "t2i.generator.frames has no effect in any variant" in caplog.text
    assert "residual_blocks" not in caplog.text
    assert "report.samples" not in caplog.text


@pytest.mark.slow
def test_a_worker_that_is_asked_to_stop_saves_also_where_signals_kill(monkeypatch, tmp_path):
    stepping = tmp_path / "stepping"
    (tmp_path / "flag.py").write_text(FLAG.format(str(stepping)), encoding="utf-8")
    text = f"{BASE.replace('= 2', '= 100000')}seeds = [0]\ncycles.measures = []\nvariants.only = {{}}"

    def interrupt_in_training(pipes):
        while not stepping.exists():
            assert not wait(pipes, 0.05)
        raise KeyboardInterrupt

    monkeypatch.setattr(BaseProcess, "terminate", BaseProcess.kill)  # as on Windows
    monkeypatch.setattr(workers, "wait", interrupt_in_training)
    plan = make_plan(written(tmp_path, text), tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        workers.in_processes(plan, workers.Schedule(*make_tasks(plan)), ["cpu"], [tmp_path / "flag.py"])
    run = Run.open(plan.members[0].path)
    assert run.stage("encoders").step >= 2
    assert run.checkpoints("encoders").paths()


def test_an_experiment_of_the_first_release_goes_on_with_the_defaults_that_it_began_with(folder, tmp_path):
    data = folder(caption=lambda example: " and ".join(example.captions * 2))
    text = f"{BASE}cycles.measures = []\nvariants.first = {{}}\n"
    earlier = 'seeds = [0]\nsettings = { caption.framing = "centre", text.max_words = 5 }'
    options = {"data": data, "devices": "cpu", "quiet": True}
    mirrorlab.experiment(written(tmp_path, text + earlier), tmp_path / "out", **options)
    run = Run.open(tmp_path / "out" / "runs" / "first-seed-0")
    run.index.origin = None
    run.save()
    file = written(tmp_path, text + "seeds = [0, 1]\nvariants.second.settings.t2i.batch = 2")

    def chosen(out):
        plan = make_plan(file, out, data)
        members = settled(plan, read_splits(data, plan.members[0].settings)).members
        return {(one.settings.caption.framing, one.settings.text.max_words) for one in members}

    ((framing, max_words),) = chosen(tmp_path / "new")
    assert (framing, max_words > 20) == ("whole", True)
    assert chosen(tmp_path / "out") == {("centre", 5)}
    left = list(dry_run_report(file, tmp_path / "out", data, None, None, False))
    assert [task.partition(", about")[0].partition(": about")[0] for task in left if "seed 0" in task] == [
        "t2i of 'second', seed 0: 2 steps",
        "scoring of 'second', seed 0",
    ]


def test_runs_learn_only_the_words_that_they_read_unless_the_experiment_began_with_more(tmp_path, folder, monkeypatch):
    data = folder(caption=lambda example: f"{example.captions[0]} of many further words unread")
    text = f"{BASE}seeds = [0]\ncycles.measures = []\nmetrics = ['bleu_1']\n"
    text += "settings.text.max_words = 4\nvariants.a = {}\n"

    def words(out, text):
        assert not mirrorlab.experiment(written(tmp_path, text), out, data=data, devices="cpu", quiet=True)["failures"]
        return ["unread" in Run.open(run).index.vocabulary for run in (out / "runs").iterdir()]

    with monkeypatch.context() as earlier:
        earlier.setattr("mirrorlab.train.create.words_past_the_cut", lambda corpus, settings: set())
        assert words(tmp_path / "begun", text) == [True]
    assert words(tmp_path / "begun", text + "variants.b.settings.t2i.batch = 2\n") == [True, True]
    assert words(tmp_path / "new", text) == [False]
