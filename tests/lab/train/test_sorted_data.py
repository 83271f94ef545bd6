"""Dry runs and training on data that is sorted by class, or has one class or one caption for each image."""

import logging

import numpy as np
import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.corpus.batches import Pairs
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.t2i.attention import REFINERS
from mirrorlab.train.dry_run import _varied
from mirrorlab.train.request import Request
from mirrorlab.train.resume import fitted_to_data
from mirrorlab.train.stages.unpaired import own_images

CPU = torch.device("cpu")
NOTHING = dict.fromkeys(("data", "recipe", "preset", "minutes", "steps", "seed", "start_from", "encoders"))
SMALL = ("--set", "scenes=16", *(f"--set={stage}.batch=2" for stage in ("encoders", "caption", "t2i")))


def blurry(seed, side=32):
    pixels = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)


@pytest.fixture
def dry_run(cli, micro, tmp_path):
    def call(*options, recipe=micro, stage=None):
        command = ("run",) if stage is None else ("train", stage)
        return cli(*command, *options, "--recipe", recipe, "--out", tmp_path / "run", "--device", "cpu", "--dry-run")

    return call


def test_a_dry_run_accepts_class_folders(dry_run, tmp_path):
    for number in range(40):
        (folder := tmp_path / "data" / ("cat", "dog")[number // 20]).mkdir(parents=True, exist_ok=True)
        blurry(number).save(folder / f"{number}.png")
    done = dry_run(tmp_path / "data", *SMALL[2:], stage="encoders")
    assert (done.code, "gradient" in done.out + done.err) == (0, False)


def test_a_dry_run_accepts_one_caption_for_all_images(dry_run, folder):
    done = dry_run(folder(caption=lambda example: "a photo of my cat"), stage="encoders")
    assert (done.code, "gradient" in done.out + done.err) == (0, False)


@pytest.mark.parametrize("labelled", [True, False])
def test_its_sample_holds_a_rare_class_or_caption(labelled):
    names = ["cat"] * 50 + ["dog"] + ["cat"] * 50
    examples = [Example(str(row), None, (name,), name if labelled else None) for row, name in enumerate(names)]
    assert [example.captions[0] for example in _varied(examples, 3)] == ["cat", "dog", "cat"]


@pytest.mark.parametrize(
    ("recipe", "stage", "options"),
    [
        ("sat", "caption", ("--set=discriminative.enabled=true", "--set=discriminative.batch=2")),
        ("skeleton", "caption", ()),
        ("mmd-cycle", "t2i", ()),
    ],
)
def test_layers_that_a_recipe_does_not_use_raise_no_alarm(dry_run, recipe, stage, options):
    done = dry_run(*SMALL, *options, recipe=recipe, stage=stage)
    assert (done.code, "gradient" in done.out + done.err) == (0, False)


@pytest.mark.parametrize("factor", [None, 0])
def test_a_layer_of_the_users_without_a_gradient_is_named(dry_run, forget, factor):
    @mirrorlab.register_refiner("forgetful")
    class Forgetful(torch.nn.Module):
        def __init__(self, slot):
            super().__init__()
            self.width = slot.hidden
            self.forgotten = torch.nn.Conv2d(slot.hidden, slot.hidden, 1, bias=False)

        def forward(self, hidden, text, condition):
            return hidden if factor is None else hidden + factor * self.forgotten(hidden), None

    assert REFINERS["forgetful"] is Forgetful
    done = dry_run("--set", "t2i.generator.refiner=forgetful")
    (alarm,) = (line for line in done.out.splitlines() if "gradient" in line)
    assert alarm.endswith("forgotten.weight")


def test_a_label_that_all_images_share_leaves_them_negatives():
    examples = [Example(str(row), None, (caption,), "bird") for row, caption in enumerate(["red", "blue", "red"])]
    pairs = Pairs(examples, np.zeros((3, 1, 1, 3), np.uint8), Vocabulary(SPECIALS), 4, CPU)
    assert pairs.batch(np.arange(3), np.random.default_rng(0)).alike.nonzero().tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize(
    ("captions", "named", "kept"),
    [(("a",), {}, False), (("a", "a"), {}, False), (("a", "b"), {}, True), (("a",), {"discriminative.steps": 9}, True)],
)
def test_the_discriminative_stage_needs_several_captions_unless_it_is_asked_for(captions, named, kept, caplog):
    caplog.set_level(logging.INFO, "mirrorlab")
    request = Request(**NOTHING | {"preset": "laptop", "settings": named})
    corpus = Corpus("table", {"train": [Example("1", None, captions), Example("2", None, ("c",))]})
    assert fitted_to_data(request, "laptop", request.resolve(None)[2], corpus).discriminates == kept
    assert ("is left out" in caplog.text) != kept


def test_a_resized_copy_of_a_held_out_image_is_not_learned_from_without_its_caption(trained, tmp_path):
    data, further = tmp_path / "data", tmp_path / "further"
    for folder in (data, further):
        folder.mkdir()
    for number in range(12):
        blurry(number).save(data / f"{number}.png")
        (data / f"{number}.txt").write_text(f"number {number}", encoding="utf-8")
        blurry(number, 48).save(further / f"{number}.jpg", quality=95)
    run = Run.open(trained)
    context = StageContext(Components(run, CPU), load_data(data, run.settings, True), True)
    trained_on = {one.image.path.stem for one in context.data.corpus.splits["train"]}
    assert {one.image.path.stem for one in own_images(context, further)[0]} == trained_on
    stored = run.settings.unpaired.model_copy(update={"drop_copies": False})
    run.index.settings = run.settings.model_copy(update={"unpaired": stored})
    assert len(own_images(context, further)[0]) == 12
