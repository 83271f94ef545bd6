import json
import subprocess
import sys

import pytest

import mirrorlab
from mirrorlab.common.errors import InputError
from mirrorlab.runs.recipes import load_recipe, nested, parse_assignments
from mirrorlab.runs.settings import parse_settings


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--set", "t2i.bacth=4"], "Did you mean 't2i.batch'?"),
        (["--set", "t2i.batch=many"], "t2i.batch cannot be 'many'"),
        (["--set", "t2i.batch"], "KEY=VALUE"),
        (["--set", "t2i.generator.losses.dasm=1"], "Did you mean 'damsm'?"),
        (["--set", "text.encoder=lstm"], "Did you mean 'bilstm'?"),
        (["--set", "size=48"], "power of two"),
        (["--set", "t2i.generator.widths=[4,4,4,4]"], "below 8 px"),
        (["--set", "trunk.regions=[3]"], "trunk.regions"),
        (["--set", "t2i.discriminator.kind=stacked"], "no head for the contrastive loss"),
        (["--set", "t2i.discriminator.losses.unconditional=0"], "never trained"),
        (["--recipe", "dfgan", "--set", "t2i.generator.losses.kl=1"], "no conditioning augmentation"),
        (["--recipe", "stackgan", "--set", "t2i.generator.losses.colour=1"], "has only one"),
        (["--recipe", "tac-gan", "--set", "t2i.generator.losses.kl=1"], "no conditioning augmentation"),
        (["--recipe", "tac-gan", "--set", "t2i.discriminator.classes=0"], "needs t2i.discriminator.classes"),
        (["--recipe", "sdgan", "--set", "t2i.batch=5"], "must be even"),
        (["--recipe", "controlgan", "--set", "t2i.discriminator.kind=stacked"], "no head for the words loss"),
        (["--recipe", "opgan", "--set", "t2i.generator.word_cues=true"], "word cues"),
        (["--recipe", "dfgan", "--set", "t2i.generator.lazy.conditional=2"], "Every term"),
        (["--set", "t2i.generator.kind=stakced"], "Did you mean 'stacked'?"),
        (["--recipe", "stackgan", "--set", "size=16", "--set", "t2i.generator.enlarge=4"], "t2i.generator.enlarge"),
        (["--recipe", "storygan", "--set", "t2i.batch=4"], "whole stories"),
        (["--recipe", "atngan"], "Did you mean 'attngan'?"),
        (["--recipe", "absent.toml"], "does not exist"),
        (["--preset", "huge"], "Choose from"),
        (["--minutes", 1, "--steps", 1], "not both"),
        (["--minutes", "nan"], "minutes cannot be"),
        (["--steps", 0], "steps cannot be 0"),
        (["--device", "abacus"], "abacus"),
        (["no such data"], "no such data"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing_behind(options, said, cli, tmp_path):
    done = cli("run", "--out", tmp_path / "run", *options)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert said in done.err
    assert not (tmp_path / "run").exists()


def test_a_missing_network_is_named_before_the_first_step(cli, micro, tmp_path):
    done = cli("run", "--out", tmp_path / "run", "--recipe", micro, "--set", "trunk.name=no_such_network")
    assert (done.code, "trunk.name=small" in done.err, (tmp_path / "run").exists()) == (2, True, False)


def test_later_layers_of_a_recipe_win(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "attngan"\nseed = 1\n[presets.tiny]\nsize = 16', encoding="utf-8")
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\r\nsize = 64', encoding="utf-8-sig")
    assert load_recipe(tmp_path / "base.toml").values("tiny")["size"] == 16
    values = load_recipe(tmp_path / "mine.toml").values("tiny")
    assert (values["size"], values["seed"], values["t2i"]["generator"]["refiner"]) == (64, 1, "word-attention")


def test_a_recipe_cannot_extend_itself(tmp_path):
    (tmp_path / "loop.toml").write_text('extends = "loop.toml"', encoding="utf-8")
    with pytest.raises(mirrorlab.InputError, match="extends itself"):
        load_recipe(tmp_path / "loop.toml")


def test_assignments_take_toml_or_plain_text():
    parsed = parse_assignments(["a.b=1e-3", "c=[1, 2]", r"d=C:\my images", "e=none", "f=a=b"])
    assert parsed == {"a.b": 0.001, "c": [1, 2], "d": r"C:\my images", "e": None, "f": "a=b"}


def test_recipes_are_listed_with_their_papers(cli):
    listed = {entry["name"]: entry for entry in json.loads(cli("recipes", "--json").out)}
    assert listed["attngan"]["task"] == "t2i"
    assert "1903.05854" in listed["mirrorgan-fast"]["paper"]


def test_help_and_import_load_no_torch():
    script = (
        "import sys, mirrorlab.cli as c\ntry: c.main(['run', '--help'])\nfinally: assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("guess", "key"),
    [
        ("t2i.generator.optimiser.lr", "t2i.generator.optimiser.rate"),
        ("t2i.discriminator.lr", "t2i.discriminator.optimiser.rate"),
        ("caption.optimizer.learning_rate", "caption.optimiser.rate"),
        ("lr", "t2i.generator.optimiser.rate"),
        ("t2i.ema", "t2i.average"),
        ("backbone.name", "trunk.name"),
        ("backbone", "trunk"),
        ("t2i.generator.n_critic", "t2i.generator.every"),
        ("t2i.discriminator.n_critic", "t2i.generator.every"),
        ("data.image_column", "data.picture_column"),
        ("caption.batch_size", "caption.batch"),
    ],
)
def test_a_guess_in_the_usual_words_gets_the_right_key(guess, key):
    with pytest.raises(InputError, match=f"Did you mean '{key}'"):
        parse_settings(nested({guess: 1}))
