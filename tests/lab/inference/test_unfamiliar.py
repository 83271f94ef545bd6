"""An image that is unlike a model's training images is marked wherever its caption is shown."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import mirrorlab
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.runs.folder import FAMILIAR

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture
def images(tmp_path):
    """A scene, and stripes that are nothing like one."""
    (folder := tmp_path / "images").mkdir()
    scenes(16, 48).splits["val"][0].image.open().save(folder / "scene.png")
    stripes = np.full((16, 16, 3), 255, np.uint8)
    stripes[::2] = 0, 255, 0
    Image.fromarray(stripes).save(folder / "stripes.png")
    return sorted(folder.iterdir())


def test_python_marks_it_also_from_an_export(trained, images, tmp_path):
    model = mirrorlab.load(trained)
    for one in (model, mirrorlab.load(model.export(tmp_path / "model.safetensors"))):
        assert [caption.unfamiliar for caption in one.caption(images)] == [False, True]
    caption = mirrorlab.caption_files(images, model=model)[images[1]]
    assert pickle.loads(pickle.dumps(caption)).unfamiliar
    assert json.loads(json.dumps(caption)) == caption == model.caption(images[1])


def test_the_commands_mark_it(trained, images, cli, tmp_path):
    done = cli("caption", *images, "--model", trained)
    assert [len(line.split("\t")) for line in done.out.splitlines()] == [2, 2]
    assert "stripes.png is unlike" in done.err and "scene.png" not in done.err
    rows = json.loads(cli("caption", *images, "--model", trained, "--json").out)
    assert [row.get("unfamiliar") for row in rows] == [None, True]
    assert "stripes.png is unlike" in cli("cycle", images[1], "--model", trained, "--out", tmp_path / "cycle").err


def test_a_file_of_captions_marks_it_and_reads_as_model_labelled_data(trained, images, cli):
    table = images[0].with_name("captions.csv")
    assert "1 of the 2 images are unlike" in cli("caption", table.parent, "--model", trained, "--out", table).err
    rows = csv.DictReader(table.read_text(encoding="utf-8").splitlines())
    marks = [(row["unfamiliar"], row["origin"]) for row in rows]
    assert marks == [("False", "model-labelled"), ("True", "model-labelled")]
    done = cli("data", "check", table.parent, "--json")
    assert (json.loads(done.out)["captions"], "2 captions are model-labelled" in done.err) == (2, True)
    assert "also text" not in done.err


def test_the_playground_marks_it(trained, images, page, serve):
    page.goto(f"{serve(trained)}#describe")
    for image, warnings in zip(images, (0, 1), strict=True):
        with page.expect_response("**/api/describe"):
            page.get_by_role("tabpanel").locator("[type=file]").set_input_files(image)
        expect(page.locator(".description .said")).to_be_visible()
        expect(page.get_by_text("unlike this model's training images")).to_have_count(warnings)


def test_a_run_without_the_record_captions_and_marks_nothing(copied, images):
    before = mirrorlab.load(copied).caption(images)
    (copied / FAMILIAR).unlink()
    assert mirrorlab.load(copied).caption(images) == before
    for run in (copied, STORED):
        assert [caption.unfamiliar for caption in mirrorlab.load(run).caption(images)] == [None, None]
