"""A latent generator's decoder learns from crops, while its prior keeps to whole squares."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mirrorlab.corpus.batches import to_pixels
from mirrorlab.evaluation.held_out import TrainingView
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.train.stages.graph import stage_graph

RECIPE = Path(__file__).parents[1] / "micro-latent.toml"
CROPS = {"t2i.augment": {"crop": 2, "flip": False}}


def ramps(root, side):
    """Red rises from 0 at the left edge to 255 at the right."""
    root.mkdir()
    for number in range(24):
        coarse = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
        pixels = np.array(Image.fromarray(coarse).resize((side, side)))
        pixels[..., 0] = np.linspace(0, 255, side)
        Image.fromarray(pixels).save(root / f"{number}.png")
        (root / f"{number}.txt").write_text(f"number {number}", encoding="utf-8")
    return root


@pytest.mark.parametrize(("side", "share_seen"), [(64, 16 / 32), (20, 16 / 20), (16, 1), (12, 1)])
def test_no_image_is_enlarged_for_the_crops(train, tmp_path, side, share_seen):
    data = ramps(tmp_path / "data", side)
    run = Run.open(train(tmp_path / "run", data, recipe=RECIPE, stage="t2i", steps=1, settings=CROPS))
    context = StageContext(Components(run, torch.device("cpu")), load_data(data, run.settings, True), True)
    reds = to_pixels(stage_graph(run.settings)["t2i"].job(context).context_at(0).batch.images)[:, 0, :, 0]
    assert np.ptp(reds, axis=1) / 255 == pytest.approx(share_seen, abs=0.04)


def test_its_images_are_scored_against_whole_squares(latent, trained):
    def view_of(path):
        settings = Run.open(path).settings
        gan = settings.t2i.model_copy(update={"augment": settings.t2i.augment.model_copy(update={"crop": 2})})
        return TrainingView.of(settings.model_copy(update={"t2i": gan}))

    assert (view_of(latent), view_of(trained)) == (None, TrainingView(16, 32))
