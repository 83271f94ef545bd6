"""The reference pages are what the code says today."""

import inspect
from importlib import import_module
from pathlib import Path

import pytest

import mirrorlab
from mirrorlab.runs.recipes import built_in, load_recipe

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"


@pytest.fixture(autouse=True)
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(REFERENCE)


@pytest.mark.parametrize("name", ["recipes", "commands", "settings", "python"])
def test_the_page_is_up_to_date(name):
    stored = (REFERENCE / f"{name}.md").read_text(encoding="utf-8")
    assert stored == import_module("generate").page(name), "Run python docs/reference/generate.py."


def test_every_setting_is_described():
    assert import_module("settings_page").undescribed() == []


def test_every_public_name_is_listed():
    assert sorted(" ".join(import_module("python_page").SECTIONS.values()).split()) == sorted(mirrorlab.__all__)


def test_a_list_of_parameters_is_that_of_its_function():
    script = import_module("python_page")
    members = dict(member for name in mirrorlab.__all__ for member in script.members(name, getattr(mirrorlab, name)))
    listed = {name: [*meanings] for name, thing in members.items() if (meanings := script.parameters(thing))}
    assert {"run", "load", "evaluate", "Model.generate", "score_images"} <= listed.keys()
    for name, parameters in listed.items():
        assert parameters == [one for one in inspect.signature(members[name]).parameters if one != "self"], name


def test_every_recipe_says_what_it_is_and_every_score_belongs_to_one():
    for name in built_in():
        assert {"mechanism"} <= load_recipe(name).about.keys() <= {"mechanism", "input", "departures"}, name
    scores = import_module("recipes_page").scores()
    assert {"attngan", "sat", "opgan"} <= scores.keys() <= {*built_in()}
