"""What the papers' training has: crops, flips, whole images, schedules and patience."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mirrorlab.corpus.batches import to_pixels
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import PRESETS, built_in, load_recipe
from mirrorlab.runs.settings import parse_settings
from mirrorlab.t2i.models.dfgan import OneWayHead
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training.job import Job, Phase
from mirrorlab.training.loop import History, Loop
from mirrorlab.training.settings import OptimiserSettings


def settings_of(recipe, preset):
    return parse_settings(load_recipe(recipe).values(preset))


@pytest.fixture
def job_of(train, tmp_path):
    def make(stage, data=None, recipe=None, **settings):
        named = {key.replace("__", "."): value for key, value in settings.items()}
        run = Run.open(train(tmp_path / "run", data, steps=1, settings=named, **({"recipe": recipe} if recipe else {})))
        context = StageContext(Components(run, torch.device("cpu")), load_data(data, run.settings, True), True)
        return stage_graph(run.settings)[stage].job(context), context

    return make


def reds(pictures):
    """[B, W]. In the wide images, red rises from 0 at the left edge to 255 at the right."""
    return to_pixels(pictures)[:, 0, :, 0].astype(int)


@pytest.mark.parametrize(("crop_from", "reaches_the_edges"), [("whole", True), ("centre", False)])
def test_a_gan_crops_along_the_longer_side(job_of, wide_folder, crop_from, reaches_the_edges):
    job, _ = job_of("t2i", wide_folder, t2i__augment={"crop": 1.1875, "crop_from": crop_from})
    seen = np.concatenate([reds(job.context_at(step).batch.images) for step in range(30)])
    assert (seen.min() < 10 and seen.max() > 245) == reaches_the_edges
    assert np.ptp(seen, axis=1) == pytest.approx(255 * 15 / 38, abs=4)  # 16 of 38 px, never squashed


def test_damsm_sees_a_new_crop_and_flip_every_time(job_of, wide_folder):
    job, _ = job_of("encoders", wide_folder, encoders__crop=1.1875, encoders__flip=True)
    seen = np.concatenate([reds(job.context_at(step).image.images) for step in range(20)])
    assert seen.min() < 10 and seen.max() > 245
    assert 0.3 < np.mean(seen[:, 0] > seen[:, -1]) < 0.7


def test_a_processs_crops_are_its_part_of_the_joined_batchs(job_of, wide_folder):
    _, context = job_of("encoders", wide_folder)
    pairs, rows = context.with_random_crops(context.pairs("train"), 24), np.arange(6)
    joined, part = (pairs.batch(rows, np.random.default_rng(0), own).images for own in (slice(None), slice(3, 6)))
    assert torch.equal(joined[3:], part)


def test_a_new_captioner_sees_the_whole_image_and_its_gan_an_unsquashed_one(job_of, wide_folder):
    _, context = job_of("caption", wide_folder)
    whole, centre = (one.pairs("val").pixels[0, 0, :, 0] for one in (context.for_captioner(), context))
    assert whole.min() < 10 and whole.max() > 245
    assert centre.min() > 60 and centre.max() < 195
    backbone, first = context.components.trained("trunk"), np.arange(1)
    learned_from = context.features_for_captioner(backbone, "val").at(first).regions
    pictures = context.for_captioner().pairs("val").batch(first, np.random.default_rng(0)).images
    torch.testing.assert_close(learned_from, backbone(pictures).rounded().regions, atol=1e-2, rtol=0)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_captioner_but_those_with_boxes_sees_the_whole_image(preset):
    centred = {name for name in built_in() if settings_of(name, preset).caption_framing == "centre"}
    assert centred == {"densecap", "densecap-context", "relational", "asg2caption"}


def test_the_paper_preset_augments_as_the_official_code_does():
    settings = settings_of("attngan", "paper")
    assert settings.encoders.flip and settings.encoders.crop == pytest.approx(355 / 299, abs=1e-3)
    assert (settings.t2i.augment.crop, settings.t2i.augment.crop_from) == (304 / 256, "whole")


def test_stackgan_has_the_birds_schedule_and_halves_its_first_stages_rate_sooner(job_of):
    birds, coco = settings_of("stackgan", "paper").t2i, settings_of("stackgan", "paper-coco").t2i
    assert [(stage.epochs, stage.batch) for stage in (birds.sketch, birds)] == [(600, 64), (600, 64)]
    assert [(stage.epochs, stage.batch) for stage in (coco.sketch, coco)] == [(120, 128), (100, 40)]
    assert (birds.sketch.decay_epochs, birds.generator.optimiser.decay_epochs) == (50, 100)
    job, _ = job_of("sketch", recipe="stackgan", scenes=16, report__write=False, t2i__sketch__decay_epochs=7)
    assert [phase.optimiser.decay_epochs for phase in job.phases] == [7, 7]


def test_an_sdgan_epoch_shows_every_image(job_of):
    job, _ = job_of("t2i", t2i__generator__losses__siamese=1.0)
    assert {row for step in range(job.steps_per_epoch) for row in job.context_at(step).batch.rows} == set(range(48))


@pytest.mark.parametrize(
    ("epoch", "warm_up", "ends_at"),
    [(10, 0, 256), (1000, 0, 3072), (10, 1000, 1152), (1000, 1000, 4032)],
)
def test_patience_counts_epochs_from_the_end_of_the_warm_up(epoch, warm_up, ends_at):
    """Three of them, with a validation every 64 steps, of which the first is the best."""
    phase = Phase("captioner", [], {}, OptimiserSettings(warm_up=warm_up))
    job = Job({}, [phase], int, epoch, [], dict, keep_highest="cider_d", patience=3)
    loop, step = Loop(SimpleNamespace(job=job, steps_per_epoch=epoch), None, None), 0
    loop.history = History()
    while not loop.stalled():
        step += 64
        loop.history.rows.append({"step": step, "validation/cider_d": 1 / step})
    assert step == ends_at


@pytest.mark.parametrize(("preset", "sees_detail"), [("tiny", True), ("laptop", True), ("paper", False)])
def test_dfgans_small_discriminators_do_not_start_blind(preset, sees_detail):
    head = OneWayHead(32, 4, 8, settings_of("dfgan", preset).t2i.discriminator.residual_gain)
    head(torch.randn(2, 3, 32, 32)).last.square().sum().backward()
    assert all(block.residual[0].weight.grad.any() == sees_detail for block in head.body[1:])


@pytest.mark.parametrize("setting", ["input_dropout", "gate_dropout"])
def test_aoas_further_dropouts_act_in_training_only(job_of, setting):
    plain = {"dropout": 0.0, "word_dropout": 0.0, setting: 0.5}
    job, context = job_of("caption", recipe="aoa", scenes=16, report__write=False, caption=plain)
    captioner, batch = job.components["captioner"], next(context.validation_batches())
    captioner.refiners[0].dropout.p = 0.0
    image = context.components.trained("trunk")(batch.images)
    for training in (True, False):
        first, second = (captioner.train(training).nll(image, batch.text) for _ in range(2))
        assert torch.equal(first, second) != training
