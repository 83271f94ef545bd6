"""Geometry, the oracle of the extended scenes, and dense-captioning mAP."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch

from mirrorlab.caption.localisation import box_losses, moved
from mirrorlab.caption.models import gcn_lstm
from mirrorlab.corpus.batches import Pairs
from mirrorlab.corpus.extras.types import NEEDS, Extras, Region, Spot, relation_of
from mirrorlab.corpus.scenes import following
from mirrorlab.corpus.scenes.extended import extended_scenes
from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary
from mirrorlab.eval.captions.metrics.dense import dense_map, merged
from mirrorlab.runs.conditioning.table import OF_CAPTIONERS, OF_GENERATORS
from mirrorlab.t2i.base.layout import MASK, Layout, crop, fill, paste
from mirrorlab.t2i.models.objgan.planner import in_caption_order


def layout(*boxes, present=None):
    there = torch.tensor([present or [True] * len(boxes)])
    masks = torch.ones(1, len(boxes), MASK, MASK)
    return Layout(torch.zeros(1, len(boxes), 1), torch.tensor([boxes]), there, masks, there, ~there)


def test_a_pasted_patch_lies_in_its_box_and_is_cropped_back():
    placed, patch = layout((0.5, 0.25, 1.0, 0.75)), torch.arange(32.0).view(1, 1, 2, 4, 4)
    expected = torch.zeros(1, 2, 8, 8)
    expected[..., 2:6, 4:] = patch[:, 0]
    torch.testing.assert_close(paste(patch, placed, 8), expected)
    torch.testing.assert_close(crop(expected, placed, 4), patch[0])


def test_a_filled_box_covers_its_area_even_within_one_pixel_and_padding_covers_none():
    placed = layout((0.1, 0.2, 0.63, 0.5), (0.9, 0.9, 0.92, 0.93), (0, 0, 1, 1), present=[True, True, False])
    covered = fill(torch.eye(3)[None], placed, 8).mean(dim=(0, 2, 3))
    torch.testing.assert_close(covered, torch.tensor([0.53 * 0.3, 0.02 * 0.03, 0]))


def test_a_window_cuts_objects_and_renumbers_their_relations():
    boxes = {"gone": (0, 0, 10, 10), "cut": (10, 0, 40, 20), "whole": (40, 20, 60, 40)}
    extras = Extras(
        tuple(map(Region, boxes, boxes.values())), ((0, "by", 1), (2, "on", 1)), (("a", 5, 5), ("b", 30, 10))
    )
    assert extras.framed((20, 0, 60, 40)) == Extras(
        (Region("cut", (0, 0, 0.5, 0.5)), Region("whole", (0.5, 0.5, 1, 1))), ((1, "on", 0),), (("b", 0.25, 0.25),)
    )


def test_relations_and_edges_follow_from_boxes():
    boxes = [
        (0.4, 0.4, 0.6, 0.6),
        (0.7, 0.38, 0.9, 0.58),
        (0.38, 0.1, 0.58, 0.3),
        (0, 0, 1, 1),
        (0.41, 0.41, 0.61, 0.61),
    ]
    assert [relation_of(boxes[0], other) for other in boxes[1:4]] == ["left of", "below", "inside"]
    graph = gcn_lstm.spatial_graph(torch.tensor([[*boxes, boxes[1]]]), torch.tensor([[True] * 5 + [False]]))[0]
    east, north = gcn_lstm.FIRST_DIRECTION, gcn_lstm.FIRST_DIRECTION + 2
    assert graph[0].tolist() == [gcn_lstm.NONE, east, north, gcn_lstm.COVER, gcn_lstm.OVERLAP, gcn_lstm.NONE]
    assert graph[3, 0] == gcn_lstm.INSIDE


def test_the_offsets_that_cost_nothing_move_a_box_onto_the_true_one():
    boxes, offsets = torch.tensor([[[0.2, 0.2, 0.5, 0.6]]]), torch.tensor([[[0.1, -0.2, 0.3, -0.1]]])
    costs = [box_losses(boxes, torch.zeros(1, 1), guess, moved(boxes, offsets))[1] for guess in (offsets, -offsets)]
    assert costs[0] < 1e-6 < 0.1 < costs[1]


def test_a_plan_lists_objects_as_the_caption_names_them():
    objects = [Region(label) for label in ("dog", "red cat", "tree", "dog")]
    ordered = in_caption_order(objects, ["a", "dog", "a", "red", "cat", "and", "a", "dog"])
    assert [region.label for region in ordered] == ["dog", "red cat", "dog", "tree"]


@pytest.mark.parametrize("need", following.MEASURES)
def test_the_oracle_accepts_real_scenes_and_refuses_others_and_empty_ones(need):
    examples = extended_scenes(need, 32, 600).splits["test"]
    pictures, texts = [np.asarray(one.image.open()) for one in examples], [one.captions[0] for one in examples]
    assert all(OF_GENERATORS[need].follows(pictures, examples, texts))
    assert fmean(OF_GENERATORS[need].follows(pictures[4:] + pictures[:4], examples, texts)) < 0.15
    empty = [np.asarray(replace(one.image, things=()).open()) for one in examples]
    assert not any(OF_GENERATORS[need].follows(empty, examples, texts))


def test_images_of_one_caption_are_negatives_if_their_dialogs_differ():
    first, *others = extended_scenes("dialog", 16, 16).splits["train"]
    examples = [first, first, *(one for one in others if one.extras != first.extras)]
    pairs = Pairs(examples, np.zeros((3, 1, 1, 3), np.uint8), Vocabulary(SPECIALS), 4, torch.device("cpu"))
    assert pairs.batch(np.arange(3), np.random.default_rng(0)).alike[0].tolist() == [False, True, False]


def test_an_edit_that_changes_nothing_is_wrong():
    examples = extended_scenes("picture", 32, 100).splits["test"]
    things = [one.image.things[0] for one in examples]
    texts = [f"a {'green' if thing.colour == 'red' else 'red'} {thing.shape}" for thing in things]
    assert not any(
        OF_GENERATORS["picture"].follows([np.asarray(one.image.open()) for one in examples], examples, texts)
    )


def test_the_oracle_judges_styles_relations_and_changes():
    for one in extended_scenes("style", 32, 100).splits["test"]:
        verdicts = [[following.styled(caption, one, style) for style in one.extras.styles] for caption in one.captions]
        assert np.array_equal(verdicts, np.eye(3))
    opposite = {"left": "right", "right": "left", "above": "below", "below": "above"}
    for one in extended_scenes("relations", 32, 100).splits["test"]:
        assert all(following.relations_hold(caption, one) for caption in one.captions)
        if len({thing.name for thing in one.image.things}) == len(one.image.things):
            assert not following.relations_hold(" ".join(opposite.get(w, w) for w in one.captions[0].split()), one)
    for one in extended_scenes("change", 32, 200).splits["test"]:
        gained = len(one.extras.after.things) - len(one.image.things)
        assert gained == {"appeared": 1, "disappeared": -1}.get(one.captions[0].split()[-1], 0)


def test_dense_map_counts_box_and_phrase_and_each_region_once():
    cat, dog = Region("cat", (0, 0, 0.4, 0.4)), Region("dog", (0.5, 0.5, 1, 1))

    def score(*spots):
        found = [Spot(phrase, box, 1 - rank / 10) for rank, (phrase, box) in enumerate(spots)]
        return dense_map(
            [found], [[cat, dog]], lambda said, true: [a in b for a, b in zip(said, true, strict=True)], [0.5]
        )

    assert score(("cat", cat.box), ("dog", dog.box)) == 1
    assert score() == score(("dog", cat.box), ("cat", dog.box)) == 0
    assert score(("cat", cat.box), ("cat", cat.box), ("dog", dog.box)) == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert score(("cat", (0, 0, 0.4, 0.18))) == pytest.approx(2 / 5 * 51 / 101)  # it overlaps by 0.45
    assert [labels for _, labels in merged([cat, dog, Region("pet", (0, 0, 0.4, 0.38))])] == [["cat", "pet"], ["dog"]]


def test_every_kind_of_extra_input_has_its_conditioning():
    assert sorted(filter(None, [*OF_GENERATORS, *OF_CAPTIONERS])) == sorted(NEEDS)
