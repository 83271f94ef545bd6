"""Limits of counts, and options that would have no effect."""

import json
from itertools import repeat
from pathlib import Path

import pytest
import typer

import mirrorlab
from mirrorlab.cli import app
from mirrorlab.cli.repeats import repeated_options
from mirrorlab.common import counts
from mirrorlab.inference.captioning import Captioning


@pytest.mark.parametrize("value", [1_000_000_000, -1])
@pytest.mark.parametrize(
    "line",
    [
        "generate a --count",
        "generate a --best-of",
        "caption images --beam",
        "cycle a --rounds",
        "interpolate a --frames",
        "probe run --judge run --samples",
        "probe run --judge run --rounds",
        "probe run --judge run --best-of",
        "serve --port",
        "serve --questions",
    ],
)
def test_a_count_past_its_limit_gets_one_line_before_any_work(line, value, cli, here, contents):
    before, done = contents(here), cli(*line.split(), value)
    assert (done.code, done.err.count("\n"), contents(here)) == (2, 1, before)
    assert line.split()[-1] in done.err and "at most" in done.err


def test_captions_times_count_has_a_limit(cli, here):
    assert "limit of 1,000,000" in cli("generate", *"abcdefghijk", "--count", counts.COPIES).err


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.generate("a red circle", best_of=10**9),
        lambda model: model.generate(repeat("a red circle")),
        lambda model: model.generate("red " * 10**5),
        lambda model: model.caption("pictures/a.png", beam=10**9),
        lambda model: model.cycle("a red circle", rounds=10**9),
        lambda model: model.cycle("a red circle", rounds=1.5),
        lambda model: model.interpolate("a red circle", frames=10**9),
        lambda model: mirrorlab.experiment("absent.toml", devices=["cpu"] * 1000),
    ],
)
def test_python_has_the_same_limits(ask, run, here):
    with pytest.raises(mirrorlab.InputError, match=r"[Aa]t most|limit"):
        ask(mirrorlab.load(run, device="cpu"))


def test_a_wide_beam_takes_few_images_at_a_time(run, here, monkeypatch):
    sizes, say = [], Captioning.caption
    monkeypatch.setattr(
        Captioning, "caption", lambda self, image, *rest: sizes.append(len(image.regions)) or say(self, image, *rest)
    )
    assert len(mirrorlab.load(run, device="cpu").caption(["pictures/a.png"] * 6, beam=counts.BEAM)) == 6
    assert sizes == [4, 2]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--sample 1 --beam 2", "--beam"),
        ("--sample 1 --length-penalty 1", "--length-penalty"),
        ("--beam 1 --length-penalty 1", "--length-penalty"),
        ("--seed 0", "--seed"),
        ("--word-forms forms.txt", "--word-forms"),
        ("--beam 2 --length-penalty 1", None),
        ("--sample 1 --seed 1", None),
    ],
)
def test_caption_names_an_option_without_effect(options, named, cli, run, here):
    Path("forms.txt").write_text("dog\tdog,dogs\n", encoding="utf-8")
    done = cli("caption", "pictures", "--model", run, *options.split())
    assert (done.code, done.err.partition(" has no effect")[0]) == (0, f"Warning: {named}" if named else "")


def test_probe_adds_up_its_measures_and_names_what_has_no_effect(cli, run, here):
    options = "--samples 2 --measures drift --measures cheating --best-of 3 --set data.sheet=a --json"
    done = cli("probe", run, "--judge", run, *options.split())
    assert {"cheating_gap", "from_text_words"} <= json.loads(done.out)["scores"].keys()
    assert "--best-of has no effect" in done.err and "data.sheet has no effect" in done.err


def test_files_of_captions_add_up_and_cut_prompts_are_counted(cli, run, here):
    Path("one.txt").write_text("a red circle", encoding="utf-8")
    Path("two.txt").write_text(("red " * 40 + "\n") * 7, encoding="utf-8")
    done = cli("generate", "--from", "one.txt", "--from", "two.txt", "--model", run)
    assert len(done.out.splitlines()) == 8
    assert "7 prompts in all were cut to 16 words (the run's text.max_words)" in done.err


def test_evaluate_takes_one_file_for_a_network(cli, run):
    assert "two files for clip" in cli("evaluate", run, "--weights", "clip=a", "--weights", "clip=b").err


@pytest.mark.parametrize(
    ("line", "repeated"),
    [
        ("generate a --seed 1 --seed=2 --from a --from b", ["--seed"]),
        ("data check a --sheet a --sheet b --json --json", ["--sheet"]),
        ("generate --out --out -- --out", []),
        ("absent --seed 1 --seed 2", []),
        ("data", []),
    ],
)
def test_an_option_of_one_value_that_is_repeated_is_found(line, repeated):
    assert repeated_options(typer.main.get_command(app), line.split()) == repeated


def test_the_command_warns_of_such_an_option(cli):
    done = cli("recipes", "dfgan", "--preset", "paper", "--preset", "tiny")
    assert "--preset takes one value and is given more than once" in done.err
    assert "size = 32" in done.out
