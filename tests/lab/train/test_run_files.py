"""A run replaces no file that it did not write."""

import json
import shutil
from unittest.mock import MagicMock

import pytest

import mirrorlab
from mirrorlab.common.outputs import MARKS
from mirrorlab.runs.folder import Run

LONGER = "--steps", 21, "--device", "cpu"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["report.html", "report.json", "samples/test.png"])
def test_an_edited_report_is_refused_before_training(name, copied, cli):
    edited = (copied / name).read_bytes() + b"\n"
    (copied / name).write_bytes(edited)
    done = cli("run", "--out", copied, *LONGER)
    assert (done.code, (copied / name).read_bytes(), Run.open(copied).stage("t2i").step) == (2, edited, 20)
    assert f"{copied / name} was not written" in done.err


def test_an_unmarked_report_is_renewed_and_other_files_stay(copied, cli):
    for marks in copied.rglob(MARKS):
        marks.unlink()
    own = [copied / name for name in ("notes.txt", ".download.partial", "samples/mine.png", "logs/mine.json")]
    for path in own:
        path.write_bytes(b"mine")
    assert cli("run", "--out", copied, *LONGER).code == 0
    assert json.loads((copied / "report.json").read_text(encoding="utf-8"))["stages"][-1]["step"] == 21
    assert {path.read_bytes() for path in own} == {b"mine"}


def test_the_data_folder_is_no_place_for_a_run(folder, cli, micro):
    data = folder()
    before = contents(data)
    assert cli("run", data, "--recipe", micro, "--out", data, *LONGER).code == 2
    assert contents(data) == before


def test_a_run_inside_its_data_folder_continues(folder, train):
    data = folder()
    before = contents(data)
    for steps in (1, 2):
        run = train(data / "runs" / "mine", data, steps=steps, settings={"report.write": True})
    assert Run.open(run).stage("t2i").step == 2
    assert before.items() <= contents(data).items()


def test_an_index_that_is_not_utf_8_is_not_guessed_at(trained, tmp_path):
    index = shutil.copy(trained / "run.json", tmp_path / "run.json")
    index.write_bytes(index.read_bytes().replace(b'"red"', b'"r\xe9d"'))
    with pytest.raises(mirrorlab.InputError, match=r"run\.json"):
        Run.open(tmp_path)


def test_the_command_retunes_the_allocator_and_a_library_call_never_does(train, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("mirrorlab.training.devices.ctypes", foreign := MagicMock())
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", ""))
    foreign.CDLL().malloc.return_value = None
    train(tmp_path, stage="encoders")
    assert not foreign.CDLL().mallopt.called
    assert cli("train", "encoders", "--out", tmp_path).code == 0
    assert foreign.CDLL().mallopt.called
