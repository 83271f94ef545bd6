"""Training on data as users keep it."""

import csv
import multiprocessing

import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.training.trainer import Trainer


@pytest.fixture
def said_before_the_first_step(monkeypatch, caplog):
    step, said = Trainer.advance, []
    caplog.set_level("INFO", "mirrorlab")
    monkeypatch.setattr(Trainer, "advance", lambda self, number: (said.append(caplog.text), step(self, number))[1])
    return lambda: said[0]


def test_bad_images_are_named_before_the_first_step(train, folder, index, said_before_the_first_step, tmp_path):
    data = folder(count=20)
    Image.new("L", (50, 20), 128).save(data / "train-00001.png")
    Image.new("RGBA", (20, 50)).save(data / "train-00002.png")
    (data / "train-00003.png").write_bytes(b"not an image")
    (data / "train-00004.txt").unlink()
    run = train(tmp_path / "run", data)
    assert sum(index(run)["data"]["pictures"].values()) == 18
    assert "train-00003.png" in said_before_the_first_step()
    assert "train-00004.png" in said_before_the_first_step()


def test_a_missing_validation_list_is_reported_before_the_first_step(
    train, folder, said_before_the_first_step, tmp_path
):
    data = folder(count=20)
    names = sorted(path.name for path in data.glob("*.png"))
    (data / "train.txt").write_text("\n".join(names[:12]), encoding="utf-8")
    (data / "test.txt").write_text("\n".join(names[12:16]), encoding="utf-8")
    train(tmp_path / "run", data)
    assert "no val split" in said_before_the_first_step()
    assert "4 images are in none of the data's split lists" in said_before_the_first_step()


def test_columns_named_in_the_settings_are_kept_with_the_run(folder, cli, micro, index, tmp_path):
    data = folder()
    with (data / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("image", "en", "de"), *((p.name, "a dog", "ein Hund") for p in data.glob("*.png"))]
        )
    options = "--recipe", micro, "--steps", 2, "--set", "data.caption_column=de"
    assert cli("train", "encoders", data / "table.csv", "--out", tmp_path / "run", *options).code == 0
    assert cli("train", "caption", "--out", tmp_path / "run").code == 0
    assert index(tmp_path / "run")["vocabulary"][4:] == ["ein", "hund"]


def test_a_small_data_set_keeps_its_rare_words(train, folder, index, tmp_path):
    data = folder(caption=lambda example: f"shape n{example.id[-5:]}")
    for fewest, words in [(0, 1), (100, 21)]:
        settings = {"text.min_count": 3, "text.min_vocabulary": fewest}
        run = train(tmp_path / f"run {fewest}", data, stage="encoders", settings=settings)
        assert len(index(run)["vocabulary"][4:]) == words


def test_the_smallest_data_set_gets_a_report(train, folder, tmp_path):
    run = train(tmp_path / "run", folder(count=6), settings={"report.write": True})
    assert "fd_small_judge" in (run / "report.json").read_text(encoding="utf-8")


def test_a_file_gives_the_features_that_training_cached(train, folder, tmp_path):
    data = folder()
    pipeline = open_pipeline(train(tmp_path / "run", data, stage="caption"), "cpu")
    context = StageContext(pipeline.components, load_data(data, pipeline.settings, True), True)
    pairs, backbone = context.pairs("train"), pipeline.components.trained("trunk")
    batch = context.batch_at("any", pairs, 4, 0)
    assert all((pipeline.pixels(pairs.examples[row].image.path) == pairs.pixels[row]).all() for row in batch.rows)
    live = backbone(batch.images).regions
    torch.testing.assert_close(context.features(backbone, "train")(batch).regions, live, atol=3e-3, rtol=3e-3)
    for weight in backbone.parameters():
        weight.neg_()
    assert not torch.allclose(context.features(backbone, "train")(batch).regions, live, atol=0.1)


@pytest.mark.slow
def test_spawned_processes_read_and_train(folder, micro, train, weights, tmp_path):
    data = folder()
    options = {"recipe": micro, "steps": 1, "stage": "encoders", "device": "cpu", "quiet": True}
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        runs = [pool.apply_async(mirrorlab.run, (data, tmp_path / name), options) for name in "ab"]
        source = read_corpus(data).splits["train"][0].image
        assert pool.apply(source.open) == source.open()
        assert weights(runs[0].get(120)) == weights(runs[1].get(120))
