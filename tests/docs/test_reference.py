"""The reference pages are what the code says today."""

import runpy
from pathlib import Path

import pytest

import mirrorlab

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(REFERENCE / "generate.py"))


@pytest.mark.parametrize("name", ["settings.md", "python.md"])
def test_the_page_is_up_to_date(script, name):
    stored = (REFERENCE / name).read_text(encoding="utf-8")
    assert stored == script["PAGES"][name](), "Run python docs/reference/generate.py."


def test_every_setting_is_described(script):
    assert script["undescribed"]() == []


def test_every_public_name_is_listed(script):
    assert sorted(" ".join(script["PYTHON_SECTIONS"].values()).split()) == sorted(mirrorlab.__all__)
