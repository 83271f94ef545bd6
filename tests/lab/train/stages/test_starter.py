"""A new run's decoder starts from another run's, and reads its own code through a fitted map."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import mirrorlab
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import to_tensor
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import STARTER, find_run
from mirrorlab.runs.trained_on import seen_in_training
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.models.latent.starter import regression
from mirrorlab.train.stages.graph import stage_graph

CPU = torch.device("cpu")
RECIPE = Path(__file__).parents[2] / "micro-latent.toml"
DECODER = {
    "t2i.generator": {"widths": [8], "depth": 1, "embedding": 12, "skip": True},
    "t2i.generator.losses": {"damsm": 0, "redescription": 0},
}
SMALL_CODE = {"t2i.generator.code": {"summary": 3, "semantic": 0, "channels": 2}}


def photographs(root, numbers):
    root.mkdir(parents=True)
    for number in numbers:
        coarse = np.random.default_rng(number).integers(256, size=(5, 5, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((32, 32), Image.Resampling.BICUBIC).save(root / f"{number}.png")
        (root / f"{number}.txt").write_text(f"number {number}", encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def starter(train, tmp_path_factory):
    root = tmp_path_factory.mktemp("starter")
    photographs(root / "data" / "train", range(20))
    more = {"unpaired.pictures": str(photographs(root / "more", range(20, 30))), "t2i.generator.code_dropout": 0.5}
    return train(root / "run", root / "data", recipe=RECIPE, stage="t2i", settings=DECODER | SMALL_CODE | more)


@pytest.fixture
def data(tmp_path):
    """Two of its test images are the starter's: one with a caption, and one without."""
    photographs(tmp_path / "data" / "train", range(100, 160))
    photographs(tmp_path / "data" / "test", [*range(20), 25, 200, 201])
    return tmp_path / "data"


def first_weights(run, data):
    context = StageContext(Components(run, CPU), load_data(data, run.settings, True), True)
    return context, stage_graph(run.settings)["t2i"].job(context).components


def decoded(components, decoder, images):
    code = components.trained("code_encoder")(components.trained("trunk")(images))
    return decoder.decode(code, torch.zeros(len(code), decoder.noise_width)).images[-1]


def test_regression_recovers_a_shared_matrix_and_each_places_offset():
    inputs, matrix, offsets = torch.randn(200, 4, 3) + 1, torch.randn(5, 3), torch.randn(4, 5)
    torch.testing.assert_close(regression(inputs, inputs @ matrix.T + offsets), (matrix, offsets), atol=0.02, rtol=0)


def test_the_first_reconstructions_are_the_starters_though_the_code_is_new(starter, data, train, tmp_path):
    richer = {"t2i.generator.code": {"summary": 40, "semantic": 2, "channels": 40}, "starter": str(starter)}
    path = train(tmp_path / "run", data, recipe=RECIPE, encoders=starter, stage="code", settings=DECODER | richer)
    context, networks = first_weights(Run.open(path), data)
    theirs = Components(Run.open(starter), CPU)
    images = to_tensor(context.pairs("train").pixels[:8], CPU)
    wanted = decoded(theirs, theirs.trained("generator").decoder, images)
    found = decoded(context.components, networks["generator"].decoder, images)
    assert F.mse_loss(found, wanted) < 0.01 * F.mse_loss(wanted.roll(1, dims=0), wanted)
    torch.testing.assert_close(networks["discriminator"].state_dict(), Run.open(starter).load_weights("discriminator"))


def test_a_larger_decoder_begins_with_the_enlarged_images(starter, data, train, tmp_path):
    larger = {"size": 32, "starter": str(starter), "t2i.generator.first_size": 16}
    larger["t2i.generator"] = DECODER["t2i.generator"] | {"widths": [8, 4]}
    path = train(tmp_path / "run", data, recipe=RECIPE, stage="code", settings=DECODER | larger)
    decoder = first_weights(Run.open(path), data)[1]["generator"].decoder
    hidden = [torch.randn(2, 8, 16, 16), torch.randn(2, 4, 32, 32)]
    small = Components(Run.open(starter), CPU).trained("generator").decoder.images(hidden[:1])[0]
    torch.testing.assert_close(decoder.images(hidden)[0], F.interpolate(small.atanh(), 32, mode="bilinear").tanh())


@pytest.mark.parametrize(
    ("size", "widths"), [(32, (32,)), (64, (32,)), (128, (32, 16)), (256, (32, 16, 16)), (512, (32, 16, 16, 16))]
)
def test_with_a_first_size_the_stages_follow_the_size(size, widths):
    assert LatentOptions(first_size=64, widths=(32, 16)).at_size(size).widths == widths
    assert LatentOptions(widths=(32, 16)).at_size(size).widths == (32, 16)


def test_the_built_in_starter_gives_way_to_another_decoder(
    starter, data, train, weights, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("mirrorlab.runs.locate._shipped", lambda: {STARTER: starter})
    options = {"recipe": RECIPE, "stage": "t2i", "settings": DECODER | {"size": 32, "starter": None}}
    alone = train(tmp_path / "alone", data, **options)
    options["settings"]["starter"] = STARTER
    assert weights(train(tmp_path / "run", data, **options)) == weights(alone)
    assert caplog.text.count("does not fit this run's decoder, which so learns from nothing") == 1


def test_the_starters_images_count_as_seen_and_it_is_not_needed_later(starter, data, train, weights, tmp_path):
    copy = shutil.copytree(starter, tmp_path / "starter")
    options = {"recipe": RECIPE, "stage": "t2i"}
    settings = DECODER | {"starter": str(copy), "encoders.steps": 2}
    whole = train(tmp_path / "whole", data, steps=4, settings=settings, **options)
    train(tmp_path / "parts", data, steps=2, settings=settings, **options)
    shutil.rmtree(copy)
    assert weights(train(tmp_path / "parts", data, steps=4, settings=settings, **options)) == weights(whole)

    run = Run.open(whole)
    loaded = load_data(data, run.settings, True)
    seen, complete = seen_in_training(run, loaded, "test", True)
    found = {Path(example.id).stem for example, was in zip(loaded.corpus.splits["test"], seen, strict=True) if was}
    paired = load_data(starter.with_name("data"), run.settings, True).corpus.splits["train"]
    assert complete
    assert found == {"25", *(Path(example.id).stem for example in paired)}

    mirrorlab.load(whole).export(tmp_path / "model.safetensors")
    assert not seen_in_training(Run.open(find_run(tmp_path / "model.safetensors")), loaded, "test", True)[1]


def test_a_frozen_decoder_stays_and_passes_the_cycles_gradient_to_the_prior(starter, data, train, tmp_path):
    def trained(name, weight, stage="t2i"):
        losses = {"t2i.generator.losses": {"damsm": 0, "redescription": weight}}
        settings = DECODER | losses | {"starter": str(starter), "t2i.generator.frozen_decoder": True}
        return Run.open(train(tmp_path / name, data, recipe=RECIPE, stage=stage, settings=settings))

    first = first_weights(trained("first", 0, "code"), data)[1]
    runs = [trained("plain", 0), trained("cycle", 5)]
    plain, cycle = (run.load_weights("generator") for run in runs)
    for name, tensor in first["generator"].decoder.state_dict().items():
        torch.testing.assert_close(cycle[f"decoder.{name}"], tensor)
    assert not torch.equal(plain["prior.to_cells.weight"], cycle["prior.to_cells.weight"])
    torch.testing.assert_close(runs[1].load_weights("discriminator"), first["discriminator"].state_dict())


def test_a_parents_generator_outranks_the_starter(starter, data, train, tmp_path):
    path = train(tmp_path / "run", data, recipe=None, start_from=starter, stage="code", settings={"starter": "gone"})
    started = first_weights(Run.open(path), data)[1]["generator"].state_dict()
    torch.testing.assert_close(started, Run.open(starter).load_weights("generator"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t2i.generator.code.grid": 2}, "code.grid=4. To train the decoder from nothing"),
        ({"size": 32}, "generates 16 px and has 8 channels"),
        ({"starter": "nowhere"}, "nowhere"),
        ({"starter": "none", "t2i.generator.frozen_decoder": True}, "needs trained weights"),
    ],
)
def test_a_starter_that_cannot_serve_is_refused_before_any_training(changes, message, starter, data, train, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", data, recipe=RECIPE, settings=DECODER | {"starter": str(starter)} | changes)
    assert not (tmp_path / "run").exists() or not json.loads((tmp_path / "run" / "run.json").read_bytes())["stages"]


def test_a_starter_of_another_kind_is_refused(trained, train, tmp_path):
    with pytest.raises(InputError, match="no trained generator of this run's kind"):
        train(tmp_path / "run", recipe=RECIPE, settings={"starter": str(trained)})
