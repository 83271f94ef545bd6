"""Editing with the default recipe. What an edit keeps and changes is tested on a trained prior, in tests/t2i."""

import numpy as np
import pytest
from PIL import Image

import mirrorlab
from mirrorlab.corpus.errors import InputError

IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8))


def test_the_image_and_the_text_matter_and_at_strength_zero_only_the_image(latent):
    model = mirrorlab.load(latent)
    edited = model.edit(IMAGE, "a red circle")
    assert model.edit(IMAGE, "two blue squares") != edited != model.edit(Image.new("RGB", (16, 16)), "a red circle")
    assert model.edit(IMAGE, "a red circle", strength=0) == model.edit(IMAGE, "two blue squares", strength=0) != edited


def test_the_command_and_an_exported_model_give_the_same_edit(latent, cli, tmp_path):
    model = mirrorlab.load(latent)
    IMAGE.save(tmp_path / "old.png")
    options = ["--model", model.export(tmp_path / "model.safetensors"), "--out", tmp_path / "new.png"]
    done = cli("edit", tmp_path / "old.png", "a red circle", "--strength", 0.9, "--seed", 2, *options)
    assert done.code == 0, done.err
    assert np.array_equal(Image.open(tmp_path / "new.png"), model.edit(IMAGE, "a red circle", seed=2, strength=0.9))


@pytest.mark.parametrize("strength", [-0.1, 70, float("nan")])
def test_the_strength_has_limits(latent, strength):
    with pytest.raises(InputError, match="between 0 and 1"):
        mirrorlab.load(latent).edit(IMAGE, "a red circle", strength=strength)


def test_a_generator_that_cannot_edit_names_those_that_can(trained):
    with pytest.raises(InputError, match="mirrorgan-latent and manigan"):
        mirrorlab.load(trained).edit(IMAGE, "a red circle")
