"""What `generate` and `report` may do in a folder that holds something."""

from pathlib import Path

import pytest

from mirrorlab.common.outputs import MARKS


@pytest.fixture
def generate(cli, run, here):
    return lambda *arguments: cli("generate", *arguments, "--model", run, "--out", "out")


def test_own_images_are_replaced_and_those_left_over_are_removed(generate):
    generate("a red circle", "a blue square")
    Path("out/20240131_party.png").write_bytes(b"mine")
    first, done = Path("out/00000.png").read_bytes(), generate("a green cross", "--seed", 1)
    assert (done.code, Path("out/00001.png").exists()) == (0, False)
    assert Path("out/00000.png").read_bytes() != first
    assert Path("out/20240131_party.png").read_bytes() == b"mine"


def test_one_retouched_image_stops_all_writing(generate, here, contents):
    generate("a red circle", "a blue square")
    Path("out/00001.png").write_bytes(b"retouched")
    before, done = contents(here), generate("a red circle", "a blue square", "--seed", 1)
    assert (done.code, "00001.png" in done.err, contents(here)) == (2, True, before)


def test_the_edited_list_of_captions_is_drawn_and_left_as_it_is(generate):
    generate("a red circle")
    Path("out/captions.txt").write_bytes(b"a red circle\r\n\r\na  blue square")
    assert generate("--from", "out/captions.txt").code == 0
    assert Path("out/captions.txt").read_bytes() == b"a red circle\r\n\r\na  blue square"
    assert Path("out/00001.png").exists()


def test_an_output_without_marks_is_taken_over_only_by_the_same_images(generate, here, contents):
    generate("a red circle", "a blue square")
    Path("out", MARKS).unlink()
    before = contents(here)
    assert (generate("a red circle", "a blue square", "--seed", 1).code, contents(here)) == (2, before)
    assert generate("a red circle", "a blue square").code == 0
    assert generate("a green cross").code == 0


def test_tables_without_marks_are_taken_over_by_the_same_report(cli, here):
    Path("a.json").write_text('{"scores": {"fid": {"value": 1}}}', encoding="utf-8")
    cli("report", "a.json")
    Path("comparison", MARKS).unlink()
    assert cli("report", "a.json", "--published", "cub").code == 2
    assert cli("report", "a.json").code == 0
