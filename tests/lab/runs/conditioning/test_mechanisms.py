"""What defines each generator of layouts, masks, graphs and questions gets gradient, and changes its images."""

from dataclasses import replace

import pytest
import torch

from mirrorlab.corpus.extras.types import Extras, Region, relation_of
from mirrorlab.runs.components import BUILDERS
from mirrorlab.runs.recipes import load_recipe, merged
from mirrorlab.runs.settings import parse_settings
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import PromptInputs
from mirrorlab.t2i.base.layout import wireframes
from mirrorlab.t2i.models.layoutgan import LayoutGAN, overlap
from mirrorlab.t2i.models.ocgan import spatial_relations
from mirrorlab.training.randomness import seeded

CPU = torch.device("cpu")
TRIANGLE = (((0.1, 0.1), (0.5, 0.6), (0.1, 0.6)),)
OBJECTS = Region("red cat", (0.1, 0.1, 0.5, 0.6), TRIANGLE), Region("dog", (0.4, 0.3, 0.9, 0.9))
EXTRAS = Extras(OBJECTS, ((0, "on", 1),), dialog=(("what", "that"), ("where", "here")))
UNPLACED = replace(EXTRAS, objects=tuple(Region(one.label) for one in OBJECTS))


@pytest.fixture(autouse=True)
def same_weights():
    with seeded(CPU, 0):
        yield


def read(texts):
    """Each text's own features."""
    words = torch.stack([torch.randn(3, 6, generator=torch.Generator().manual_seed(sum(map(ord, t)))) for t in texts])
    return TextFeatures(words.mean(dim=1), words, torch.ones(len(texts), 3, dtype=torch.bool))


def settings_of(recipe):
    small = {"text": {"width": 6}, "t2i": {"generator": {"max_width": 8}, "discriminator": {"width": 4}}}
    return parse_settings(merged(load_recipe(recipe).values("tiny"), small))


def built(recipe):
    generator = BUILDERS["generator"](settings_of(recipe), None, None).eval()
    for buffer in (generator.crops, generator.keys) if generator.stores_crops else ():
        buffer.normal_()
    return generator


def prompt(generator, extras=EXTRAS, real=None):
    return generator.prompt(PromptInputs(["one", "two"], [extras] * 2, read, (), real=real))


def images(generator, extras=EXTRAS, real=None, noise=None):
    noise = torch.arange(2.0 * generator.noise_width).sin().view(2, -1) if noise is None else noise
    return generator(prompt(generator, extras, real), noise).images[-1]


@pytest.mark.parametrize(
    ("recipe", "weights"),
    [
        ("layout2im", "to_object.weight fuser.gates.weight"),
        ("attr-lostgan", "mapping.weight shapes.linear.weight network.blocks.0.modulations.0.weight"),
        ("oc-gan", "network.blocks.2.modulations.1.of_edges.weight"),
        ("attngan-op", "first_objects.linear.weight where.0.weight"),
        ("leicagan", "aggregate.weight"),
        ("sparse-masks", "to_query.weight background.output.weight foreground.blocks.0.modulations.0.0.weight"),
        ("ashual", "of_label.2.weight to_layout.weight"),
        ("pastegan", "of_crop.0.weight refiner.of_triple.0.weight to_priority.weight"),
        ("vqa-gan", "to_local.0.weight to_weight.weight"),
    ],
)
def test_its_mechanism_gets_gradient_and_changes_the_image(recipe, weights):
    generator = built(recipe)
    images(generator).square().sum().backward()
    for name in weights.split():
        weight, before = generator.get_parameter(name), images(generator)
        assert weight.grad.abs().max() > 0, name
        weight.data += torch.randn_like(weight)
        assert not torch.equal(images(generator), before), name


@pytest.mark.parametrize(("recipe", "changed"), [("layout2im", [1, 0]), ("pastegan", [1, 0]), ("ashual", [1, 1])])
def test_in_training_the_real_crops_decide_how_objects_look(recipe, changed):
    generator = built(recipe)
    first, second = (images(generator, real=torch.randn(2, 3, 32, 32)) for _ in range(2))
    assert (first != second).flatten(1).any(dim=1).tolist() == changed


def test_pastegan_draws_from_the_crop_whose_label_and_relations_match():
    generator = built("pastegan")
    before = images(generator)
    generator.crops.normal_()
    assert not torch.equal(images(generator), before)


def test_an_objects_own_noise_changes_its_appearance_and_leaves_the_rest_of_the_image():
    generator = built("ashual")
    noise = torch.randn(2, generator.noise_width)
    other = noise.clone()
    other[:, 8:16] += 1  # the first object's
    changed = (images(generator, noise=noise) != images(generator, noise=other)).any(dim=1).all(dim=0)
    assert changed[12, 6] and not changed[31, 31]


def test_an_attribute_changes_the_image_and_has_a_logit_of_its_own():
    generator = built("attr-lostgan")
    blue = replace(EXTRAS, objects=(replace(OBJECTS[0], label="blue cat"), OBJECTS[1]))
    assert not torch.equal(images(generator), images(generator, blue))
    judge, real = (
        generator.extra_discriminator(settings_of("attr-lostgan").t2i, 32, 6).eval(),
        torch.randn(2, 3, 32, 32),
    )
    red, blue = (judge(real, prompt(generator, extras)).logits[0].chunk(2) for extras in (EXTRAS, blue))
    assert [*map(torch.equal, red, blue)] == [True, False]


@pytest.mark.parametrize("recipe", ["attngan-op", "vqa-gan", "qa-captions"])
def test_its_discriminator_passes_gradient_to_the_image_and_reads_the_extra_input(recipe):
    generator = built(recipe)
    judge = generator.extra_discriminator(settings_of(recipe).t2i, 32, 6).eval()
    other = Extras((OBJECTS[1], replace(OBJECTS[0], label="cow")), dialog=(("who", "that"), ("why", "here")))
    real = torch.randn(2, 3, 32, 32, requires_grad=True)
    logits = judge(real, prompt(generator)).logits
    assert torch.autograd.grad(logits.sum(), real)[0].abs().max() > 0
    assert not torch.allclose(logits, judge(real, prompt(generator, other)).logits)


def test_leicagans_second_encoder_learns_from_the_masks_alone_and_changes_the_image():
    generator = built("leicagan")
    weight = generator.text_mask.reader.weight_ih_l0
    generated = generator.sample(prompt(generator, real=torch.zeros(2, 3, 32, 32)))
    assert torch.autograd.grad(generated.images[-1].sum(), weight, allow_unused=True, retain_graph=True) == (None,)
    assert torch.autograd.grad(generated.losses["mask_matching"], weight)[0].abs().max() > 0
    before = images(generator)
    weight.data += torch.randn_like(weight)
    assert not torch.equal(images(generator), before)


def test_layoutgan_places_what_has_no_box_and_learns_that_through_the_wireframes():
    model, noise = LayoutGAN(6, 8), torch.randn(2, 2, 4)
    boxed, bare = (prompt(built("layoutgan"), extras).extra for extras in (EXTRAS, UNPLACED))
    weight = model.generator.relations[0].self_attn.in_proj_weight
    assert torch.autograd.grad(model.g_loss(boxed, model.generator(boxed, noise)), weight)[0].abs().max() > 0
    before = model.placed(bare, noise).boxes
    weight.data += torch.randn_like(weight)
    assert not torch.equal(model.placed(bare, noise).boxes, before)
    assert torch.equal(model.placed(boxed, noise).boxes, boxed.boxes)
    assert overlap(boxed, boxed.boxes) == pytest.approx(0.1 * 0.3)


def test_a_wireframe_is_the_outline_of_its_box():
    expected = torch.zeros(8, 8)
    expected[2:7, 1:5] = 1
    expected[3:6, 2:4] = 0
    torch.testing.assert_close(wireframes(torch.tensor([[[1.5, 2.5, 4.5, 6.5]]]) / 8, 8)[0, 0], expected)


def test_oc_gans_graph_has_the_relations_of_the_boxes():
    corners = torch.rand(12, 2, 2).sort(dim=1).values.flatten(1)
    names = "left of", "right of", "above", "below", "inside", "surrounding"
    found = [[names[kind] for kind in row] for row in spatial_relations(corners[None])[0].tolist()]
    assert found == [[relation_of(first, second) for second in corners.tolist()] for first in corners.tolist()]
