"""LAFITE and GALIP, as runs on a CLIP-like model."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import mirrorlab
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.t2i.models.dfgan import gradient_penalty
from mirrorlab.t2i.models.stylegan2 import EqualisedConvolution, r1
from mirrorlab.train.stages.graph import stage_graph

SMALL = {"scenes": 24, "size": 16, "report.write": False, "t2i.batch": 4, "t2i.precision": "fp32"}


@pytest.fixture(scope="module")
def run_of(train, on_clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("on-clip")

    def make(recipe):
        if not (folder / recipe).exists():
            train(folder / recipe, recipe=recipe, stage="t2i", steps=2, settings=SMALL | on_clip)
        return folder / recipe

    return make


def first_step(path):
    run = Run.open(path)
    context = StageContext(Components(run, torch.device("cpu")), load_data(None, run.settings, True), True)
    return stage_graph(run.settings)["t2i"].job(context).context_at(0)


@pytest.mark.parametrize("recipe", ["lafite", "lafite-free", "galip"])
def test_clip_takes_no_step_is_not_stored_and_the_text_reaches_the_image(recipe, run_of, index):
    run = run_of(recipe)
    assert [(stage["name"], stage["step"]) for stage in index(run)["stages"]] == [("encoders", 0), ("t2i", 2)]
    stored = Run.open(run)
    assert (stored.load_weights("trunk"), stored.load_weights("damsm")) == ({}, {})
    assert not any("tower" in name for name in stored.load_weights("generator"))
    red, blue = (mirrorlab.load(run).sample([caption], seed=0) for caption in ("a red circle", "two blue squares"))
    assert red.abs().max() <= 1 and not torch.equal(red, blue)


@pytest.mark.parametrize("centred", [False, True])
def test_language_free_training_reads_no_caption_and_no_label(centred, train, on_clip, weights, tmp_path, caplog):
    caplog.set_level("INFO", "mirrorlab")

    def trained_on(name, words, recipe="lafite-free"):
        (tmp_path / name).mkdir()
        for number in range(12):
            pixels = np.random.default_rng(number).integers(256, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / name / f"{number}.png")
            if words:
                (tmp_path / name / f"{number}.txt").write_text(f"{words} {number % 3}", encoding="utf-8")
        run = train(tmp_path / f"{name} run", tmp_path / name, recipe=recipe, preset="tiny", steps=2, settings=settings)
        learned = Run.open(run).load_weights("generator")
        return torch.cat([learned[key].flatten() for key in ("constant", "first.from_text.0.weight")]), {*weights(run)}

    settings = {name: value for name, value in (SMALL | on_clip).items() if name != "scenes"}
    settings["t2i.generator.centred"] = centred
    (first, files), (second, _), (third, _) = map(trained_on, "abc", ("a dog on the left", "one cat", None))
    assert torch.equal(first, second) and torch.equal(first, third) and "captioner.safetensors" not in files
    assert "need none" in caplog.text and "same caption" not in caplog.text
    assert not torch.equal(first, trained_on("d", "one cat", "lafite")[0])
    with pytest.raises(mirrorlab.InputError, match="everyday captioner"):
        trained_on("e", None, "lafite")


def test_a_noisy_embedding_of_each_image_stands_in_for_its_caption(run_of):
    run = run_of("lafite-free")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        steps = [first_step(run) for _ in range(6)]
    found = torch.stack([step.text.sentence for step in steps])
    pooled = steps[0].networks.backbone(steps[0].batch.images).pooled
    assert 0.2 < F.cosine_similarity(found, pooled[None], dim=2).mean() < 0.45  # 0.25 / hypot(0.25, 0.75) is 0.32
    assert not steps[0].batch.alike.any() and {*map(tuple, steps[0].batch.text.words)} == {("a", "photo")}


@pytest.mark.parametrize("recipe", ["lafite", "lafite-free", "galip"])
def test_centred_conditions_share_no_direction_and_the_served_model_has_the_centre(recipe, train, on_clip, tmp_path):
    def likeness(centred):
        changes = {"t2i.generator.centred": centred, "t2i.batch": 16}
        changes |= {"t2i.generator.image_noise": 0.0} if recipe == "lafite-free" else {}
        run = train(tmp_path / str(centred), recipe=recipe, stage="t2i", steps=1, settings=SMALL | on_clip | changes)
        step = first_step(run)
        if centred:
            torch.testing.assert_close(mirrorlab.load(run).generator.centre, step.networks.generator.centre)
        return F.normalize(step.sentence_embedding, dim=1).mean(dim=0).norm()

    assert likeness(True) < 0.5 < likeness(False)


def test_a_modulated_convolution_is_one_with_each_images_own_kernel():
    layer, features, scales = EqualisedConvolution(3, 5, 3), torch.randn(2, 3, 6, 6), torch.randn(2, 3)
    kernel = layer.kernel() * scales[1, :, None, None]
    expected = F.conv2d(features[1:], F.normalize(kernel, dim=(1, 2, 3)), padding=1)
    torch.testing.assert_close(layer.modulated(features, scales, demodulate=True)[1:], expected, atol=1e-4, rtol=1e-4)


def test_r1_is_half_the_squared_gradient_at_real_images(run_of):
    step = first_step(run_of("lafite"))
    (head,) = step.networks.discriminator.heads
    gradient = torch.func.grad(lambda images: head.conditional(head(images), step.text.sentence).sum())
    torch.testing.assert_close(r1(step), gradient(step.real.images[0]).square().sum() / 4 / 2)


def test_galips_penalty_acts_on_clips_features_and_not_on_pixels(run_of):
    step = first_step(run_of("galip"))
    assert [tensor.shape for tensor in step.real_inputs] == [(4, 3 * 16, 4, 4)]
    assert all(tensor.is_leaf for tensor in step.real_inputs) and gradient_penalty(step) > 0


@pytest.mark.parametrize(
    ("recipe", "changes", "said"),
    [
        ("galip", {"trunk.name": "small"}, "needs a backbone named clip:MODEL"),
        ("lafite", {"text.model": "another/model"}, "must be of one model"),
        ("lafite", {"t2i.generator.losses.damsm": 1}, "none for its words"),
        ("lafite-free", {"t2i.generator.losses.redescription": 1}, "cannot have re-description"),
    ],
)
def test_impossible_combinations_are_refused(recipe, changes, said, train, on_clip, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=said):
        train(tmp_path / "run", recipe=recipe, settings=SMALL | on_clip | changes)


def test_a_language_free_run_says_that_it_has_no_captioner(train, tmp_path):
    with pytest.raises(mirrorlab.InputError, match="language-free run has no captioner"):
        train(tmp_path / "run", recipe="lafite-free", stage="caption", settings=SMALL)


@pytest.mark.parametrize("recipe", ["lafite", "galip"])
def test_a_whole_run_is_reported_without_a_damsm_and_exported(recipe, train, on_clip, tmp_path):
    settings = SMALL | on_clip | {"report.write": True, "report.samples": 8, "caption.batch": 4}
    run = train(tmp_path / "run", recipe=recipe, steps=1, settings=settings)
    scores = json.loads((run / "report.json").read_bytes())["scores"]
    assert {"r_precision_small_judge", "cider_d"} <= scores.keys() and "r_precision_damsm" not in scores
    model = mirrorlab.load(run)
    model.export(tmp_path / "model.safetensors")
    shutil.copytree(on_clip["text.model"], tmp_path / "clip")
    assert mirrorlab.load(tmp_path / "model.safetensors").generate("a red circle") == model.generate("a red circle")
