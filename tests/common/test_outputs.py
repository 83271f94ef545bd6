"""The one piece of code that decides whether a path may be written."""

import os
import shutil

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.common.outputs import MARKS, Outputs


def write(path, content="ours", **options):
    Outputs([path], **options).write(path, content)


def test_an_own_output_is_replaced_also_in_a_copy_of_its_folder(tmp_path):
    write(tmp_path / "out" / "é.txt", "first")
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    write(tmp_path / "copy" / "é.txt", "second")
    assert (tmp_path / "copy" / "é.txt").read_text(encoding="utf-8") == "second"


@pytest.mark.parametrize("content", [b"mine", b""])
def test_a_users_file_needs_overwrite(tmp_path, content):
    path = tmp_path / "a.txt"
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.txt was not written by.*--sheet.*--overwrite"):
        Outputs([tmp_path / "new" / "b.txt", None, path], option="--sheet")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == content
    write(path, overwrite=True)
    write(path, "again")
    assert path.read_bytes() == b"again"


def test_an_edited_or_renamed_output_is_the_users(tmp_path):
    write(tmp_path / "a.txt", "ours")
    write(tmp_path / "b.txt", "kept")
    (tmp_path / "a.txt").write_bytes(b"mine")
    (tmp_path / "b.txt").rename(tmp_path / "c.txt")
    with pytest.raises(InputError, match=r"a\.txt, .*c\.txt were not written"):
        Outputs([tmp_path / "a.txt", tmp_path / "c.txt"])


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    outputs = Outputs([tmp_path / "a.txt"])
    (tmp_path / "a.txt").write_bytes(b"mine")
    with pytest.raises(InputError):
        outputs.write(tmp_path / "a.txt", "ours")
    assert (tmp_path / "a.txt").read_bytes() == b"mine"


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    write(tmp_path / "in" / "a.txt")
    os.link(tmp_path / "in" / "a.txt", tmp_path / "link.txt")
    for name in ("in/a.txt", "in/../in/a.txt", "link.txt"):
        with pytest.raises(InputError, match="is an input"):
            Outputs([tmp_path / name], inputs=[None, str(tmp_path / "in" / "a.txt")], overwrite=True)


def test_in_an_input_folder_only_own_and_new_files_are_written(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "captions.json").write_bytes(b"[]")
    with pytest.raises(InputError, match="which this command reads"):
        Outputs([tmp_path / "deep" / "captions.json"], inputs=[tmp_path], overwrite=True)
    for content in ("first", "second"):
        write(tmp_path / "scores.json", content, inputs=[tmp_path])
    assert (tmp_path / "scores.json").read_bytes() == b"second"


def test_places_that_cannot_take_a_file_are_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for paths, message in (
        ([tmp_path], "is a folder"),
        ([tmp_path / "file" / "deep" / "a.txt"], "file is a file"),
        ([tmp_path / "a.txt", tmp_path / ".." / tmp_path.name / "a.txt"], "two outputs"),
    ):
        with pytest.raises(InputError, match=message):
            Outputs(paths, overwrite=True)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(InputError, match="read-only"):
        Outputs([tmp_path / "new" / "a.txt"])


def test_write_all_is_all_or_none_and_passes_over_equal_files(tmp_path):
    old, new = tmp_path / "old.txt", tmp_path / "new.txt"
    old.write_bytes(b"same")
    with pytest.raises(InputError):
        Outputs().write_all({new: b"new", old: b"other"})
    assert not new.exists()
    Outputs().write_all({new: b"new", old: b"same"})
    assert new.read_bytes() == b"new"


def test_a_folder_is_own_until_a_file_is_added(tmp_path):
    target = tmp_path / "pictures"
    for content in (b"first", b"second"):
        (tmp_path / "scratch").mkdir()
        (tmp_path / "scratch" / "a.png").write_bytes(content)
        Outputs([target], folders=True).move_in(tmp_path / "scratch", target)
    assert (target / "a.png").read_bytes() == b"second"
    with pytest.raises(InputError, match="is an input"):
        Outputs([target], inputs=[target / "a.png"], folders=True, overwrite=True)
    (target / "mine.png").touch()
    with pytest.raises(InputError, match="--overwrite"):
        Outputs([target], folders=True)


def test_a_mark_that_was_cut_short_spoils_no_other(tmp_path):
    (tmp_path / MARKS).write_bytes(b'0123 "a')
    write(tmp_path / "b.txt")
    assert Outputs().is_own(tmp_path / "b.txt")
