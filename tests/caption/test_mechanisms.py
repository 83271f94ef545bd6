"""What defines each of these captioners gets gradient, and changes what it finds likely."""

from dataclasses import replace

import pytest
import torch

from mirrorlab.caption.captioner import Decoding
from mirrorlab.caption.losses import CaptionStep, terms_of
from mirrorlab.caption.models import dlct
from mirrorlab.caption.models.skeleton import decomposed
from mirrorlab.caption.phrases import attribute_words
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import UNKNOWN

A, RED, CAT = 4, 5, 6


def prepared(captioner, image):
    examples = [Example(str(row), None, (caption,)) for row, caption in enumerate(["a red cat", "cat", "red"] * 2)]
    remembered = replace(image[[0, 1, 2, 3, 4, 0]], pooled=torch.randn(6, 6))
    captioner.prepare(examples, remembered.__getitem__)
    return captioner


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        ("rdn", "past_key past_query past_energy"),
        ("recall", "to_guide slot_query switch"),
        ("deep-bilstm", "forwards.transition"),
        ("skeleton", "skeleton.query attributes.to_picture"),
        ("eta", "decoder.0.guided_queries.0 decoder.0.guided_queries.1 decoder.0.gate detector.shows"),
        ("dlct", "to_cell to_bias to_place encoder.0.across.0.query encoder.0.across.1.query"),
    ],
)
def test_its_layers_get_gradient_and_change_the_likelihood(model, layers, build, image, text):
    corners = 0.5 * image.boxes[..., :2]
    image = replace(image, boxes=torch.cat([corners, corners + 0.4], dim=-1))
    captioner, captions = prepared(build(model), image), text(*["a red cat a cat"] * 5)
    captioner.nll(image, captions).sum().backward()
    for name in layers.split():
        weight, before = captioner.get_submodule(name).weight, captioner.nll(image, captions)
        assert weight.grad.abs().max() > 0, name
        weight.data += torch.randn_like(weight)
        assert (captioner.nll(image, captions) - before).abs().max() > 1e-5, name


def own_loss(captioner, image, captions, name):
    step = CaptionStep(image, captions, captioner.train()(image, captions), None, None)
    return terms_of(type(captioner), captioner.settings)[name][1](step)


def test_the_position_loss_is_that_of_each_words_share_of_its_caption(build, image, text):
    captioner = build("rdn")
    captioner.to_position.weight.data.zero_()
    captioner.to_position.bias.data.zero_()
    shares = torch.tensor([1 / 4, 2 / 4, 3 / 4, 1, 1 / 2, 1])
    found = own_loss(captioner, image[:2], text("a red cat", "cat"), "position")
    torch.testing.assert_close(found, (shares - 0.5).square().mean())


def test_the_backward_stack_learns_reversed_captions_and_its_caption_can_win(build, image, text):
    captioner = build("deep-bilstm", dropout=0.0)
    output = captioner.reversed()(image[:2], text("cat red a", "red a"))
    found = own_loss(captioner, image[:2], text("a red cat", "a red"), "backward")
    torch.testing.assert_close(found, output.nll.sum() / output.counts.sum())
    optimiser = torch.optim.Adam(captioner.backwards.parameters(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        own_loss(captioner, image[:1], text("a red cat"), "backward").backward()
        optimiser.step()
    assert captioner.eval().describe(image[:1], Decoding(2, 5))[0].text == "a red cat"


def test_each_direction_can_have_its_own_words(build, image, text):
    captioner = build("deep-bilstm", embedding="own", separate_words=True)
    own_loss(captioner, image[:2], text("a red cat", "a red"), "backward").backward()
    reached = {name.split(".")[0] for name, weight in captioner.named_parameters() if weight.grad is not None}
    assert reached == {"backward_words", "backwards", "to_picture"}


def test_the_skeleton_and_its_attributes_each_have_a_length_factor(build, image):
    def lengths(**factors):
        captioner = prepared(build("skeleton", sharpness=1, **factors), image).eval()
        return {len(one.words) for one in captioner.describe(image[:2], Decoding(1, 10))}

    assert lengths(skeleton_length=-20, attribute_length=-20) == {1}
    assert lengths(skeleton_length=-20, attribute_length=20) == {5}
    assert lengths(skeleton_length=20, attribute_length=-20) == {10}


def test_an_image_recalls_its_neighbours_words_and_never_its_own(build, image):
    recall = build("recall").recall
    near = torch.ones(6) + 0.1 * torch.randn(6, 6)
    recall.remember(near, [[CAT], *[[RED]] * 5])
    assert set(recall(near[:1]).flatten().tolist()) == {RED, UNKNOWN}
    assert CAT in recall(near[1:2])


def test_a_caption_splits_into_its_skeleton_and_each_words_attributes():
    captions = ["a big red cat on a mat", "the cat is sleeping", "two red cats sleeping", "a cat chasing a big dog"]
    assert {"big", "red", "cat", "cats", "a"} & attribute_words([*map(str.split, captions)]) == {"big", "red", "a"}
    is_attribute = [word in (A, RED) for word in range(7)]
    assert decomposed([A, RED, CAT, CAT, RED], is_attribute) == ([CAT, CAT, RED], [[A, RED], [], []])


def test_the_skeleton_captioner_learns_a_caption_and_says_it_with_its_likelihood(build, image, text):
    captioner = prepared(build("skeleton", sharpness=1, dropout=0.0), image)
    captioner.is_attribute[RED] = True
    captions = text("a red cat cat", "cat")
    optimiser = torch.optim.Adam(captioner.parameters(), 0.05)
    for _ in range(60):
        optimiser.zero_grad()
        captioner.nll(image[:2], captions).sum().backward()
        optimiser.step()
    said = captioner.describe(image[:2], Decoding(2, 6))
    assert [(one.text, len(one.attention)) for one in said] == [("a red cat cat", 4), ("cat", 1)]
    assert [one.confidence for one in said] == pytest.approx((-captioner.nll(image[:2], captions)).exp().tolist())


def test_a_region_meets_only_the_cells_that_it_covers():
    boxes = torch.cat([torch.tensor([[0.55, 0.1, 0.9, 0.6]]), dlct.cell_boxes(2, "cpu")])
    assert dlct.overlapping(boxes[None])[0, 0, 1:].tolist() == [False, True, False, True]
