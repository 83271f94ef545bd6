from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import ImageFilter

from mirrorlab.corpus.scenes.faithfulness import judge_captions, judge_images, things_of
from mirrorlab.corpus.scenes.generate import HELD_OUT, scenes
from mirrorlab.corpus.scenes.oracle import UNCLEAR, hear, see
from mirrorlab.corpus.scenes.shapes import BACKGROUND, COLOURS, SHAPES, Scene, Thing

CORPUS = scenes(32, 1500)
TEST = CORPUS.splits["test"]
CAPTIONS = [example.captions[number % 5] for number, example in enumerate(TEST)]


def pictures(change=lambda picture: picture):
    return [np.array(change(example.image.open())) for example in TEST]


def test_scenes_are_seeded_and_hold_pairs_out():
    assert scenes(32, 1500) == CORPUS
    seen = {split: {t.name for e in examples for t in things_of(e)} for split, examples in CORPUS.splits.items()}
    assert seen["test"] - seen["train"] == HELD_OUT
    assert not seen["val"] & HELD_OUT


def test_every_caption_is_true_of_its_scene():
    for wording in range(5):
        verdicts = judge_captions([e.captions[wording] for e in TEST], map(things_of, TEST))
        assert all(all(cases) for cases in verdicts.values())
        assert ("caption_position" in verdicts) == (wording in (1, 3))


@pytest.mark.parametrize("size", [32, 64])
def test_the_oracle_reads_real_scenes_exactly(size):
    for example in TEST[:60]:
        found = see(np.array(replace(example.image, size=size).open()))
        assert sorted((t.name, t.place) for t in found) == sorted((t.name, t.place) for t in things_of(example))


def test_boxes_hold_their_masks():
    for shape in SHAPES:
        thing = Thing("red", shape, 0.3, 0.7, 0.2)
        rows, columns = np.nonzero(thing.mask(200) > 0.4)
        assert np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / 200 == pytest.approx(
            thing.box, abs=0.015
        )


def test_a_slight_blur_is_read_and_a_heavy_one_is_not():
    def share(radius):
        return np.mean(
            judge_images(pictures(lambda p: p.filter(ImageFilter.GaussianBlur(radius))), CAPTIONS)["objects"]
        )

    assert share(0.5) > 0.95
    assert share(3) < 0.05


def test_wrong_images_fail():
    assert np.mean(judge_images(np.roll(pictures(), 1, axis=0), CAPTIONS)["objects"]) < 0.05
    mirrored = judge_images(np.flip(pictures(), axis=2), [example.captions[1] for example in TEST])
    assert all(mirrored["objects"])
    assert np.mean(mirrored["position"]) < 0.15  # two things of a kind can change places
    for colour, shape in product(COLOURS, SHAPES):
        found = see(np.array(Scene("", (Thing(colour, shape, 0.25, 0.25, 0.18),), 32).open()))
        assert hear("a red circle").names_hold(found) == ((colour, shape) == ("red", "circle"))


def test_an_extra_object_is_wrong():
    twins = [Thing("red", "cross", x, 0.25, 0.18) for x in (0.25, 0.75)]
    found = see(np.array(Scene("", tuple(twins), 32).open()))
    assert [hear(f"{said} red cross{ending}").names_hold(found) for said, ending in [("a", ""), ("two", "es")]] == [
        False,
        True,
    ]


def test_empty_flat_and_noisy_images_show_no_thing():
    assert see(np.full((32, 32, 3), BACKGROUND, dtype=np.uint8)) == []
    flat = np.full((32, 32, 3), COLOURS["red"], dtype=np.uint8)
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert [thing.shape for thing in see(flat) + see(noise)] == [UNCLEAR, UNCLEAR]


def test_a_mixed_colour_is_unclear():
    pixels = np.array(Scene("", (Thing("red", "square", 0.25, 0.25, 0.18),), 32).open())
    pixels[..., 1] = np.maximum(pixels[..., 1], pixels[..., 0] * 0.6)
    assert [(thing.colour, thing.shape) for thing in see(pixels)] == [(UNCLEAR, "square")]
