"""`mirrorlab recipes NAME`."""

import json
import tomllib

import pytest

from mirrorlab.runs.recipes import built_in


def printed(cli, *arguments):
    done = cli("recipes", *arguments)
    assert (done.code, done.err) == (0, "")
    return done.out


def test_it_holds_inherited_and_default_values_but_no_unread_key(cli):
    mirrorgan = tomllib.loads(printed(cli, "mirrorgan", "--preset", "paper"))
    assert (mirrorgan["size"], mirrorgan["t2i"]["generator"]["noise"]) == (256, 100)
    assert {"damsm", "redescription"} <= mirrorgan["t2i"]["generator"]["losses"].keys()
    assert "refiner" in mirrorgan["t2i"]["generator"]
    dfgan = json.loads(printed(cli, "dfgan", "--json"))
    assert (dfgan["name"], dfgan["preset"], dfgan["settings"]["size"]) == ("dfgan", "laptop", 64)
    assert "refiner" not in dfgan["settings"]["t2i"]["generator"]


@pytest.mark.parametrize("name", built_in())
def test_the_output_is_a_recipe_file_for_the_same_system(name, cli, tmp_path):
    for preset in ("tiny", "paper"):
        text = printed(cli, name, "--preset", preset)
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
        assert tomllib.loads(printed(cli, tmp_path / "mine.toml", "--preset", preset)) == tomllib.loads(text)


def test_mistakes_are_named(cli, tmp_path):
    (tmp_path / "empty.toml").touch()
    assert "is empty" in cli("recipes", tmp_path / "empty.toml").err
    assert "Did you mean 'attngan'?" in cli("recipes", "ATTNGAN").err
    assert "attngan" in cli("recipes", "atngan").err
    assert cli("recipes", "attngan", "--preset", "huge").code == 2
    assert "--preset has no effect" in cli("recipes", "--preset", "paper").err


def test_the_list_names_each_recipe_once_under_a_family_and_marks_where_to_start(cli):
    lines = cli("recipes").out.splitlines()
    listed = [line[3:].split()[0] for line in lines if line.startswith(" ")]
    assert sorted(listed) == built_in()
    assert (lines[0], lines[1][:19]) == ("Our own generators", " * mirrorgan-latent")
