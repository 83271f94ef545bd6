"""Editing with the default recipe. What an edit keeps and changes is tested on a trained prior, in tests/t2i."""

import numpy as np
import pytest
from PIL import Image

import mirrorlab
from mirrorlab.common.errors import InputError
from mirrorlab.inference.editing import KeptLayout
from mirrorlab.inference.pipeline import open_pipeline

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
    with pytest.raises(InputError, match="mirrorgan-latent, manigan and tagan"):
        mirrorlab.load(trained).edit(IMAGE, "a red circle")


def test_a_kept_layout_starts_from_the_usual_image_or_from_the_given_ones_code(latent):
    model = mirrorlab.load(latent)
    assert model.cycle("a red circle", seed=2, keep_layout=True)[0].picture == model.generate("a red circle", seed=2)
    assert model.cycle(IMAGE, seed=2, keep_layout=True)[0].picture == model.edit(IMAGE, "red", seed=2, strength=0)


def test_a_kept_layout_changes_only_with_the_words(latent):
    draw = KeptLayout(open_pipeline(latent, "cpu"), 0, np.array(IMAGE))
    codes = []
    for text in ("a red circle", "a red circle", "two blue squares"):
        draw(text)
        codes.append(draw.code)
    assert codes[0].equal(codes[1]) and not codes[1].equal(codes[2])


def test_the_cycle_command_keeps_the_layout_or_says_that_it_cannot(latent, trained, cli, tmp_path):
    IMAGE.save(tmp_path / "old.png")
    command = ["cycle", tmp_path / "old.png", "--keep-layout", "--rounds", 2, "--out", tmp_path / "out", "--model"]
    assert "mirrorgan-latent can keep the layout" in cli(*command, trained).err
    assert cli(*command, latent).code == 0
    expected = mirrorlab.load(latent).cycle(IMAGE, rounds=2, keep_layout=True)[1].picture
    assert np.array_equal(Image.open(tmp_path / "out" / "round-2.png"), expected)
