"""The shipped captioner of everyday photographs."""

import json
import shutil

import pytest
from PIL import Image

import mirrorlab
from mirrorlab.runs.folder import TRAINED_ON, Run
from mirrorlab.runs.locate import EVERYDAY, find_run
from mirrorlab.shared_encoders.hub import Source, WeightsUnavailable
from mirrorlab.train.request import Request
from mirrorlab.training.checkpoints import load_tensors

FOLDER = find_run(EVERYDAY)


def test_it_is_small_and_whole_and_names_no_path():
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) <= 14e6
    run = Run.open(FOLDER)
    assert (run.index.data.path, run.index.examples) == ("flickr8k", [])
    for name in ("captioner", "scst_captioner"):
        assert {str(tensor.dtype) for tensor in run.load_weights(name).values()} == {"torch.float32"}
    hashes, notes = load_tensors(FOLDER / TRAINED_ON)
    assert notes["complete"]
    assert 5990 <= len(hashes["whole"]) <= 6000  # the data holds a few copies


def test_it_describes_where_no_model_is_named(trained, cli, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path / EVERYDAY)
    monkeypatch.setattr("mirrorlab.runs.locate.SHIPPED", tmp_path)
    Image.new("RGB", (20, 20), "red").save(image := tmp_path / "a.png")
    expected = mirrorlab.load(trained).caption(image)
    done = cli("caption", image)
    assert (done.out, "everyday captioner" in done.err) == (f"{image}\t{expected}\n", True)
    assert mirrorlab.caption_files(image) == {image: expected}


def test_without_its_download_it_says_so(cli, tmp_path, monkeypatch):
    def offline(source, load):
        raise WeightsUnavailable(f"{source.name} cannot be downloaded. {source.way_out}")

    monkeypatch.setattr(Source, "load", offline)
    Image.new("RGB", (20, 20), "red").save(image := tmp_path / "a.png")
    done = cli("caption", image)
    assert (done.code, "813 MB" in done.err, "--model builtin" in done.err) == (2, True, True)
    assert "trunk.name" not in done.err


def test_a_paired_recipe_takes_its_captioner_and_keeps_the_rest(tmp_path):
    def resolved(parent):
        return Request(tmp_path, "mirrorgan-latent", None, None, None, None, {}, parent, None).resolve(None)[2]

    plain, started, own = resolved(None), resolved(FOLDER), Run.open(FOLDER).settings.caption
    assert started.model_dump(exclude={"caption"}) == plain.model_dump(exclude={"caption"})
    assert (started.caption.model, started.caption.width) == (own.model, own.width)
    assert (started.caption.steps, started.caption.share) == (None, plain.caption.share)
    assert started.caption.losses["sentence"] == plain.caption.losses["sentence"] > 0


@pytest.mark.release
def test_it_calls_a_dog_a_dog_and_each_shipped_model_marks_the_others_images(real_data, cli):
    dog = real_data / "flickr8k" / "Flicker8k_Dataset" / "1679557684_50a206e4a9.jpg"
    flower = min((real_data / "flowers" / "jpg").glob("*.jpg"))
    rows = json.loads(cli("caption", dog, flower, "--json").out)
    assert "dog" in rows[0]["caption"].split()
    assert [row.get("unfamiliar", False) for row in rows] == [False, True]
    assert [caption.unfamiliar for caption in mirrorlab.load().caption([dog, flower])] == [True, False]
