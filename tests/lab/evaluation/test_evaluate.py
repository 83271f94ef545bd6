"""Which real images `evaluate` takes, and its options. The stored run stands for any model."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import mirrorlab
from mirrorlab.eval.images import FeatureExtractor, FidStatistics, load_protocol
from mirrorlab.eval.images.networks import loader
from mirrorlab.evaluation import networks
from mirrorlab.evaluation.evaluator import score_samples
from mirrorlab.evaluation.samples import Samples
from mirrorlab.evaluation.selection import select_metrics
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.data import load_data

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture
def seen(monkeypatch):
    """The images shown to the metrics' networks, which are all one cheap network here."""
    pictures = []

    def prepare(picture):
        pictures.append(picture)
        return torch.tensor(np.array(picture.resize((2, 2)))).float()

    def load(name, **_):
        protocol = {"network": "stub", "weights": str(np.random.default_rng().random()), "resize": "none", "size": 2}
        return replace(stub, name=name, protocol=protocol)

    stub = FeatureExtractor("", {}, prepare, lambda pixels: (pixels.flatten(1), pixels.flatten(1)), torch.device("cpu"))
    monkeypatch.setattr(loader, "load_network", load)
    monkeypatch.setattr("mirrorlab.evaluation.evaluate.CAPTION_METRICS", ("bleu",))
    return pictures


def noise(seed, size=(40, 30)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))


def coco_layout(root, **counts):
    """As in AttnGAN's archive: a list of names for each split, and a text file for each image."""
    for folder in ("images", "text"):
        (root / folder).mkdir(parents=True)
    for first, (split, count) in enumerate(counts.items()):
        names = [f"COCO_{'train' if split == 'train' else 'val'}2014_{100 * first + n:012}" for n in range(count)]
        (root / split).mkdir()
        (root / split / "filenames.pickle").write_bytes(pickle.dumps(names))
        for number, name in enumerate(names):
            noise(100 * first + number).save(root / "images" / f"{name}.jpg")
            (root / "text" / f"{name}.txt").write_text("a red circle\na blue square\n", encoding="utf-8")
    return root


def test_a_published_protocol_takes_the_declared_split_of_the_official_coco_layout(seen, tmp_path, caplog):
    data = coco_layout(tmp_path / "coco", train=12, test=7)
    ours = mirrorlab.evaluate(STORED, data, protocol="dfgan-coco")["fid_torchvision"].protocol
    assert (ours["split"], ours["real"], ours["generated"]) == ("test", 7, 7)
    assert "7 real images instead of 40,504" in ours["departures"]
    assert "departs from the protocol dfgan-coco" in caplog.text
    theirs = mirrorlab.score_images([noise(n) for n in range(3)], data, protocol="dfgan-coco")["fid_torchvision"]
    assert "7 real images instead of 40,504" in theirs.protocol["departures"]


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ({"train": 12}, "only training images"),
        ({"test": 12}, "no training split"),
        ({"val": 12, "test": 4}, "no training split"),
    ],
)
def test_a_published_protocol_never_takes_training_images(seen, cli, tmp_path, counts, cause):
    outcome = cli("evaluate", STORED, coco_layout(tmp_path / "coco", **counts), "--protocol", "dmgan-coco")
    assert (outcome.code, cause in outcome.err, seen) == (2, True, [])


@pytest.mark.parametrize(("crop", "border_seen"), [(1.0, True), (1.5, False)])
def test_the_reference_is_framed_as_in_training(seen, tmp_path, crop, border_seen):
    data = coco_layout(tmp_path / "coco", train=6, test=4)
    for number, path in enumerate((data / "images").iterdir()):
        picture = Image.new("RGB", (120, 120), "white")
        picture.paste((8 * number, 0, 0), (8, 8, 112, 112))
        picture.save(path, quality=100)
    pipeline = open_pipeline(STORED, "cpu")
    gan = pipeline.settings.t2i
    gan = gan.model_copy(update={"augment": gan.augment.model_copy(update={"crop": crop})})
    pipeline.components.run.index.settings = pipeline.settings.model_copy(update={"t2i": gan})
    loaded = load_data(data, pipeline.settings, True)
    protocol = load_protocol("mirrorlab")
    scorer = networks.image_scorer(pipeline, loaded, protocol, True, select_metrics("fid_inception").images)
    samples = Samples(pipeline, loaded, protocol, scorer, None, True)
    size = pipeline.settings.size
    assert {picture.size for picture in seen} == {(size, size)}
    assert {np.array(picture)[..., 2].max() > 100 for picture in seen} == {border_seen}
    stated = score_samples(samples, False, ())["fid"].protocol
    assert stated.get("real_framing") == (None if border_seen else "middle 16 of 24 px, as in training")


def test_a_captioner_is_given_real_images_in_its_own_framing(tmp_path):
    data = coco_layout(tmp_path / "coco", train=6, test=2)
    for path in (data / "images").iterdir():
        picture = Image.new("RGB", (90, 30), "white")
        picture.paste("black", (24, 0, 66, 30))
        picture.save(path)
    pipeline, other = open_pipeline(STORED, "cpu"), open_pipeline(STORED, "cpu")
    whole = other.settings.caption.model_copy(update={"framing": "whole"})
    other.components.run.index.settings = other.settings.model_copy(update={"caption": whole})
    samples = Samples(pipeline, load_data(data, pipeline.settings, True), load_protocol("mirrorlab"), None, None, True)
    assert (
        samples.captioned_pixels(samples.examples[0]).max()
        < 50
        < 200
        < samples.captioned_pixels(samples.examples[0], other).max()
    )


def test_the_data_options_replace_the_runs_own(seen, tmp_path, caplog):
    rows = [f"{n}.png,a red circle,{'test' if n < 3 else 'train'},{'test' if n < 5 else 'train'}" for n in range(12)]
    (tmp_path / "table.csv").write_text("\n".join(["file,caption,first,second", *rows]), encoding="utf-8")
    for number in range(12):
        noise(number).save(tmp_path / f"{number}.png")
    caplog.set_level("INFO", "mirrorlab")
    for column, count in (("first", 3), ("second", 5)):
        scores = mirrorlab.evaluate(STORED, tmp_path, protocol="dfgan-cub", data_options={"split_column": column})
        assert scores["fid_torchvision"].protocol["real"] == count
        assert f"{count} images, the test split of {tmp_path}" in caplog.text


def test_options_without_effect_are_named(seen, tmp_path, caplog):
    options = {"samples": 10**6, "weights": {"resnet50": "w.pth"}, "data_options": {"data.sheet": "one"}}
    mirrorlab.evaluate(STORED, protocol="dfgan-coco", **options)
    for option in ("--samples 1000000", "--weights resnet50", "data.sheet"):
        assert f"{option} has no effect" in caplog.text


def test_options_for_images_are_named_where_there_is_no_generator(seen, tmp_path, caplog):
    run = Path(shutil.copytree(STORED, tmp_path / "run"))
    (run / "components" / "generator.safetensors").unlink()
    FidStatistics.of(np.eye(3)).save(tmp_path / "real.npz")
    mirrorlab.evaluate(run, weights={"inception": "w.pth"}, statistics=tmp_path / "real.npz", captioner=STORED)
    for option in ("--weights inception", "--statistics", "--captioner"):
        assert f"{option} has no effect: this run has no generator" in caplog.text


@pytest.mark.parametrize("samples", [1, -3, 10**9])
def test_the_sample_count_has_limits(cli, samples):
    outcome = cli("evaluate", STORED, f"--samples={samples}")
    assert (outcome.code, "from 2 to 2,000,000" in outcome.err) == (2, True)


def test_a_process_touches_only_its_own_gpu(monkeypatch):
    touched = []

    def zeros(*_, device):
        touched.append(str(device))
        raise mirrorlab.InputError("stop here")

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(torch, "zeros", zeros)
    with pytest.raises(mirrorlab.InputError, match="stop here"):
        mirrorlab.evaluate(STORED, device="cuda")
    assert touched == ["cuda:1"]


def test_lpips_compares_several_images_of_each_prompt(train, tmp_path):
    torch.save(torchvision.models.alexnet().features.state_dict(prefix="features."), tmp_path / "alex.pth")
    run = train(tmp_path / "run", steps=1, settings={"size": 32})
    scores = mirrorlab.evaluate(run, metrics="lpips", samples=5, weights=tmp_path / "alex.pth", quiet=True)
    stated = scores["lpips"].protocol
    assert (stated["generated"], stated["pairs"], stated["between"]) == (20, 30, "images of one caption")
    assert scores["lpips"].value > 0


@pytest.mark.usefixtures("empty_hub")
def test_a_network_is_chosen_by_name(trained, cli, tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet", num_classes=7).state_dict(), tmp_path / "w.pth")
    options = ("--metrics", "fid,kid", "--network", "timm/test_resnet", "--weights", tmp_path / "w.pth", "--json")
    assert json.loads(cli("evaluate", trained, *options).out)["scores"].keys() == {"fd_test_resnet", "kid_test_resnet"}


def test_the_oxford_protocol_takes_every_test_caption_and_states_its_departures(seen, tmp_path, empty_hub):
    data = tmp_path / "flowers"
    (data / "jpg").mkdir(parents=True)
    for number in range(15):
        label = data / "text_c10" / f"class_{number // 3 + 1:05}"
        label.mkdir(parents=True, exist_ok=True)
        noise(number, (400, 300)).save(data / "jpg" / f"image_{number:05}.jpg")
        captions = "".join(f"a red circle {number} {line}\n" for line in range(10))
        (label / f"image_{number:05}.txt").write_text(captions, encoding="utf-8")
    (data / "testclasses.txt").write_text("class_00001\n", encoding="utf-8")
    out = tmp_path / "out"
    stated = mirrorlab.evaluate(STORED, data, protocol="oxford-102", metrics="fid", out=out)["fid_torchvision"].protocol
    prompts = (out / "generated" / "captions.txt").read_text(encoding="utf-8").splitlines()
    assert sorted(prompts) == [f"a red circle {number} {line}" for number in range(3) for line in range(10)]
    assert {Image.open(file).size for file in (out / "real").glob("*.png")} == {(256, 256)}
    assert (stated["name"], stated["split"], stated["real"], stated["generated"]) == ("oxford-102", "test", 3, 30)
    assert {"30 images instead of 11,550", "16×16 px instead of 256×256"} < set(stated["departures"])
