import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import mirrorlab
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.runs.folder import Run

QUICK = {"t2i.batch": 2, "report.write": False, "report.judges": "small"}


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def files(layout, tmp_path):
    """Of an AttnGAN with two stages, without its discriminators."""
    written = layout("attngan", stages=2).write(tmp_path / "official")
    return {name: written[name] for name in ("netG", "text", "words")}


@pytest.fixture
def refused(cli, tmp_path):
    def call(*arguments):
        outcome = cli("import", *arguments, "--out", tmp_path / "runs" / "new")
        assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome.err
        assert not (tmp_path / "runs").exists()
        return outcome.err

    return call


@pytest.fixture
def data(tmp_path):
    root, captions = tmp_path / "data", []
    for split, examples in scenes(32, 16).splits.items():
        (root / split).mkdir(parents=True)
        for example in examples[:2]:
            example.image.open().save(root / split / f"{example.id}.png")
            (root / split / f"{example.id}.txt").write_text(example.captions[0], encoding="utf-8")
            captions.append(example.captions[0])
    return root, captions


def change(path, edit):
    weights = torch.load(path, weights_only=True)
    edit(weights)
    torch.save(weights, path)


def test_a_run_moved_alone_generates_and_splits_words_as_the_official_code_does(cli, files, tmp_path):
    outcome = cli("import", *files.values(), "--out", tmp_path / "run")
    assert outcome.code == 0 and "fresh one" in outcome.err and "Without DAMSM's image encoder" in outcome.err
    shutil.rmtree(tmp_path / "official")
    model = mirrorlab.load(shutil.move(tmp_path / "run", tmp_path / "moved"), device="cpu")
    picture = model.generate("The bird's café")
    assert picture.size == (128, 128)
    assert picture.tobytes() == model.generate("the bird s caf").tobytes() != model.generate("the bird").tobytes()
    assert "Name the data" in cli("evaluate", tmp_path / "moved").err
    assert "image encoder, which training needs" in cli("run", tmp_path, "--out", tmp_path / "moved").err


def test_cocos_vocabulary_brings_cocos_settings(cli, layout, tmp_path):
    written = layout("dmgan", words=27_297, blocks=3, gf=6, stages=2).write(tmp_path)
    assert cli("import", *written.values(), "--out", tmp_path / "run").code == 0
    settings = Run.open(tmp_path / "run").settings
    generator = settings.t2i.generator
    assert (generator.widths, generator.residual_blocks, generator.losses["damsm"]) == ((6, 6), 3, 50)
    assert (settings.text.max_words, settings.t2i.discriminator.width) == (12, 2)


def test_a_generator_that_draws_only_its_last_image(cli, files, tmp_path):
    def as_dcgan(weights):
        del weights["img_net1.img.0.weight"]
        weights["img_net.img.0.weight"] = weights.pop("img_net2.img.0.weight")

    cli("import", *files.values(), "--out", tmp_path / "all")
    change(files["netG"], as_dcgan)
    assert "AttnDCGAN" in cli("import", *files.values(), "--out", tmp_path / "last").err
    first, second = (mirrorlab.load(tmp_path / name, device="cpu").generate("a bird") for name in ("all", "last"))
    assert first.tobytes() == second.tobytes()


def test_training_goes_on_from_the_imported_weights(cli, layout, image_encoder, data, tmp_path):
    run = tmp_path / "run"
    assert cli("import", *layout("attngan", stages=1).write(tmp_path).values(), image_encoder, "--out", run).code == 0
    names = ("text_encoder", "generator", "discriminator")
    before = {name: Run.open(run).load_weights(name) for name in names}
    settings = QUICK | {"t2i.generator.losses.damsm": 0.0}
    mirrorlab.run(data[0], run, stage="t2i", steps=1, settings=settings, device="cpu", quiet=True)
    after = {name: Run.open(run).load_weights(name) for name in names}
    keys = ("embedding.weight", "first.linear.weight", "heads.0.body.0.0.weight")
    text, *others = ((after[name][key] - before[name][key]).abs().max() for name, key in zip(names, keys, strict=True))
    assert text == 0 and all(0 < moved < 1e-3 for moved in others)
    next(data[0].rglob("*.txt")).write_text("another caption", encoding="utf-8")
    assert "trained on other data" in cli("train", "t2i", data[0], "--out", run).err


def test_stackgan_is_scored_without_damsm_and_trains_on(cli, layout, data, tmp_path):
    run, (folder, captions) = tmp_path / "run", data
    written = layout("stackgan++", stages=1).write(tmp_path / "official", captions)
    assert cli("import", written["netG"], written["vectors"], "--out", run).code == 0
    shutil.rmtree(tmp_path / "official")
    index = json.loads((run / "run.json").read_text(encoding="utf-8"))
    index["settings"]["report"]["judges"] = "small"
    (run / "run.json").write_text(json.dumps(index), encoding="utf-8")
    outcome = cli("evaluate", run, folder, "--json")
    assert outcome.code == 0 and json.loads(outcome.out)["scores"], outcome.err
    before = Run.open(run).load_weights("generator")["first.linear.weight"]
    settings = QUICK | {"trunk.name": "small", "trunk.size": 16, "t2i.discriminator.width": 2}
    with pytest.raises(InputError, match="text settings"):
        mirrorlab.run(folder, run, settings={"text.width": 8}, device="cpu", quiet=True)
    mirrorlab.run(folder, run, stage="t2i", steps=1, settings=settings, device="cpu", quiet=True)
    assert 0 < (Run.open(run).load_weights("generator")["first.linear.weight"] - before).abs().max() < 1e-3


def test_fine_tuning_keeps_the_official_splitting(cli, files, data, tmp_path):
    cli("import", *files.values(), "--out", tmp_path / "run")
    next((data[0] / "train").glob("*.txt")).write_text("the heron's wings", encoding="utf-8")
    options = {"stage": "encoders", "steps": 1, "device": "cpu", "quiet": True, "start_from": tmp_path / "run"}
    tuned = mirrorlab.run(
        data[0], tmp_path / "tuned", settings=QUICK | {"trunk.name": "small", "trunk.size": 16}, **options
    )
    encoded = Run.open(tuned).vocabulary.encode("heron's", 9)
    assert (encoded.words, encoded.unknown) == (["heron", "s"], [])
    with pytest.raises(InputError, match="gets its weights from"):
        mirrorlab.run(data[0], tmp_path / "random", settings={"trunk.name": "imported-inception"}, **options)


def test_a_vocabulary_that_does_not_fit_is_refused(layout, files, refused):
    train, test, words, ids = pickle.loads(files["words"].read_bytes())
    files["words"].write_bytes(pickle.dumps([train, test, words | {1: words[2], 2: words[1]}, ids]))
    assert "disagree on the id of 'a'" in refused(*files.values())
    layout.write_words(files["words"], [*words.values(), "more"])
    assert "trained with 14 words, but" in refused(*files.values())
    files["words"].write_bytes(pickle.dumps(["001.Albatross/one", "001.Albatross/two"]))
    assert "is not a captions.pickle" in refused(*files.values())
    assert "Add the captions.pickle" in refused(files["netG"], files["text"])


def test_a_vocabulary_in_another_order_is_given_away_by_its_untrained_words(cli, layout, refused, tmp_path):
    written = layout("attngan", words=60, stages=1).write(tmp_path)
    change(written["text"], lambda weights: weights["encoder.weight"][45:].mul_(0.1))
    words = ["<end>", *(f"w{number}" for number in range(1, 60))]
    layout.write_words(written["words"], words, train=[[*range(13, 60)]], test=[[*range(1, 20)]])
    assert "in another order" in refused(*written.values())
    layout.write_words(written["words"], words, train=[[*range(1, 45)]], test=[[*range(40, 60)]])
    assert cli("import", *written.values(), "--out", tmp_path / "run").code == 0


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda weights: weights.pop("h_net2.upsample.2.running_var"), "lacks h_net2.upsample.2.running_var"),
        (lambda weights: weights.update({"h_net2.extra.weight": torch.ones(1)}), "such as h_net2.extra.weight"),
        (lambda weights: weights.update({"h_net2.att.conv_context.weight": torch.ones(3)}), "has the shape [3]"),
        (lambda weights: weights["ca_net.fc.bias"].fill_(torch.nan), "ca_net.fc.bias is not finite"),
        (lambda weights: weights.update({"ca_net.fc.weight": torch.ones(400, 8)}), "reads text of width 8"),
        (lambda weights: weights.pop("h_net1.fc.0.weight"), "is no network of"),
        (lambda weights: weights.update(epoch=3), "neither a state dict"),
    ],
)
def test_a_changed_generator_is_refused(files, refused, edit, message):
    change(files["netG"], edit)
    assert message in refused(*files.values())


def test_damaged_and_wrong_files_are_refused(files, refused, tmp_path):
    assert "hold the generator" in refused(files["netG"], *files.values())
    assert "128 px discriminator is missing" in refused(*files.values(), tmp_path / "official" / "netD0.pth")
    assert "text encoder is missing" in refused(files["netG"], files["words"])
    assert "does not exist" in refused(tmp_path / "absent.pth")
    files["netG"].write_bytes(files["netG"].read_bytes()[:5000])
    assert "is damaged" in refused(*files.values())
    files["netG"].write_text("<!DOCTYPE html>", encoding="utf-8")
    assert "a web page" in refused(*files.values())


def test_nothing_in_a_file_is_run(files, refused, tmp_path):
    files["words"].write_bytes(pickle.dumps(Hostile(tmp_path / "ran")))
    assert "only plain data" in refused(*files.values())
    for zipped in (True, False):
        torch.save({"weight": Hostile(tmp_path / "ran")}, files["netG"], _use_new_zipfile_serialization=zipped)
        assert "only tensors are loaded" in refused(*files.values())
    assert not (tmp_path / "ran").exists()


def test_an_occupied_folder_is_left_alone_and_a_failed_write_leaves_nothing(cli, files, tmp_path, monkeypatch):
    held = sorted((tmp_path / "official").iterdir())
    assert "already holds something" in cli("import", *files.values(), "--out", tmp_path / "official").err
    assert sorted((tmp_path / "official").iterdir()) == held

    def full(run):
        raise OSError("No space left on device")

    monkeypatch.setattr(Run, "save", full)
    assert cli("import", *files.values(), "--out", tmp_path / "run").code == 2
    assert not (tmp_path / "run").exists()
