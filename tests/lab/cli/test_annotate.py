"""`mirrorlab data annotate`, with the scenes' geometric detector."""

import json

import pytest
from PIL import Image

from mirrorlab.corpus.extras.types import overlap
from mirrorlab.corpus.loading.attach import attach_extras
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.inference.bulk import annotating

SCENES = [example.image for example in scenes(64, 16).splits["train"][:6]]
QUICK = "--detector", "shapes", "--size", 64


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Two folders have the same file names. Every other file is stored on its side, with an EXIF mark."""
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "cache"))
    for number, scene in enumerate(SCENES):
        path = tmp_path / "data" / ("train", "test")[number // 3] / f"{number % 3}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6 if number % 2 else 1
        scene.open().rotate(90 * (number % 2)).save(path, exif=exif)
        path.with_suffix(".txt").write_text(scene.name, encoding="utf-8")
    return tmp_path / "data"


def objects_in(data):
    splits = attach_extras(read_corpus(data), data, "layout").splits
    return {one.captions[0]: one.extras.objects for split in splits.values() for one in split}


def test_training_finds_each_images_own_boxes_which_are_marked_as_a_models(data, cli):
    done = cli("data", "annotate", data, *QUICK)
    assert done.code == 0
    assert json.loads((data / "instances-model-labelled.json").read_bytes())["info"]["origin"] == "model-labelled"
    found = objects_in(data)
    for scene in SCENES:
        assert len(found[scene.name]) == len(scene.things)
        for thing in scene.things:
            assert any(one.label == thing.shape and overlap(one.box, thing.box) > 0.85 for one in found[scene.name])


def test_peoples_boxes_outrank_the_detectors_and_are_never_replaced(data, cli):
    own = {"images": [{"id": 1, "file_name": "train/0.png"}], "categories": [{"id": 1, "name": "thing"}]}
    own["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 32, 32]}]
    (file := data / "instances_train.json").write_text(json.dumps(own), encoding="utf-8")
    assert cli("data", "annotate", data, *QUICK, "--out", file, "--overwrite").code == 2
    assert cli("data", "annotate", data, *QUICK).code == 0
    assert [one.label for one in objects_in(data)[SCENES[0].name]] == ["thing"]


def test_an_interrupted_command_goes_on_where_it_stopped(data, cli, monkeypatch):
    calls, detect = [], annotating.in_image

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return detect(*arguments)

    monkeypatch.setattr(annotating, "in_image", interrupted)
    assert cli("data", "annotate", data, *QUICK).code != 0
    assert not (data / "instances-model-labelled.json").exists()
    assert (cli("data", "annotate", data, *QUICK).code, len(calls)) == (0, len(SCENES) + 1)


@pytest.mark.parametrize(
    ("options", "cause"), [(("--detector", "small"), "no detector"), (("--out", "x.csv"), ".json")]
)
def test_a_wrong_option_is_named(options, cause, data, cli):
    done = cli("data", "annotate", data, *options)
    assert (done.code, cause in done.err) == (2, True)


def test_a_file_that_training_would_not_find_is_warned_of(data, cli, tmp_path):
    assert "Training reads this file only" in cli("data", "annotate", data, *QUICK, "--out", tmp_path / "b.json").err
