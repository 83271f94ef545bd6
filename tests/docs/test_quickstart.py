"""The notebook's code, without a notebook server."""

import html
import json
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples" / "quickstart.ipynb"
CELLS = [cell for cell in json.loads(NOTEBOOK.read_bytes())["cells"] if cell["cell_type"] == "code"]
TINY = {"STEPS": 2, "MORE_STEPS": 4, "SETTINGS": {"scenes": 64, "report.samples": 16}}


def test_it_stores_no_output_and_begins_with_its_parameters():
    assert [cell["outputs"] for cell in CELLS] == [[]] * len(CELLS)
    assert CELLS[0]["metadata"]["tags"] == ["parameters"]


@pytest.mark.slow
def test_it_trains_reports_and_continues(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "mirrorlab")  # and puts back, afterwards, the level that the notebook sets
    names = {}
    exec("".join(CELLS[0]["source"]), names)
    assert TINY.keys() <= names.keys()
    names |= TINY
    for cell in CELLS[1:]:
        exec("".join(cell["source"]), names)

    folder = tmp_path / names["OUT"]
    report = json.loads((folder / "report.json").read_bytes())
    steps = {stage["name"]: stage["step"] for stage in report["stages"]}
    assert steps == {"encoders": 2, "caption": 2, "code": 0, "t2i": 4}
    assert report["resumed_at"] == [{"stage": "t2i", "step": 2}]
    assert capsys.readouterr().out.count("a red circle ->") == 2
    assert ">All scores</h2>" in html.unescape(names["Report"](folder)._repr_html_())
