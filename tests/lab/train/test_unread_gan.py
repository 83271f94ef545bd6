"""An option of a generator or a discriminator is reported as unread exactly where changing it changes nothing."""

from dataclasses import replace

import pytest
import torch

from mirrorlab.corpus.extras.types import Extras, Region
from mirrorlab.runs.components import BUILDERS
from mirrorlab.runs.recipes import merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.shared_encoders.image import BackboneSettings, build_backbone
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS, View
from mirrorlab.t2i.base.extra_input import PromptInputs
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.t2i.models import DiscriminatorSettings, GeneratorSettings
from mirrorlab.train.unread import unread
from mirrorlab.training.randomness import seeded

CPU = torch.device("cpu")
SMALL = {"noise": 3, "condition": 4, "widths": (4, 4), "max_width": 8, "enlarge": 2, "residual_blocks": 1}
SMALL |= {"prior": {"width": 32, "layers": 1, "sampling_steps": 2}, "glimpses": 2, "mapping_layers": 2}
OTHER_VALUES = {
    **{"noise": 2, "condition": 2, "condition_noise": 0.5, "widths": (6, 6), "max_width": 4, "enlarge": 4},
    **{"refiner": "memory", "residual_blocks": 0, "style_text": 0.5, "objects": 1, "keypoints": 2, "captions": 2},
    **{"width": 8, "gain": 2.0, "residual_gain": 1.0, "classes": 3, "depth": 1, "embedding": 5, "first_size": 8},
    **{"code": {"grid": 2}, "prior": {"guidance": 1.0}, "glimpses": 3, "mapping_layers": 1},
    **{"state": 5, "mapping_rate": 0.5},
}
"""Every further option is a switch."""
TRAINING = {"kind", "losses", "lazy", "every", "optimiser", "reads", "criterion", "balance", "frames", "swaps"}
"""These shape the batches and the losses, not a network's pass."""
TRAINING |= {"until", "language_free", "image_noise"}
TRAINING |= {"code_dropout", "frozen_decoder", "options"}  # the last are of users' own parts
EXTRAS = Extras(
    (Region("a", (0.1, 0.1, 0.5, 0.6)), Region("b", (0.4, 0.3, 0.9, 0.9))),
    ((0, "on", 1),),
    (("beak", 0.3, 0.3),),
    dialog=(("what", "that"),),
    story=("first", "second"),
)


@pytest.fixture(scope="module")
def backbone():
    with seeded(CPU, 0):
        return build_backbone(BackboneSettings(name="small", width=4), 32).eval()


@pytest.fixture(scope="module")
def tower(on_clip):
    return build_backbone(parse_settings(nested(on_clip)).trunk, 32).eval()


def encoded(texts):
    mask = torch.arange(4) <= torch.arange(len(texts))[:, None] % 4
    return TextFeatures(torch.randn(len(texts), 6), torch.randn(len(texts), 4, 6) * mask[..., None], mask)


def built(name, settings, backbone):
    with seeded(CPU, name):
        return backbone if name == "trunk" else BUILDERS[name](settings, None, lambda n: built(n, settings, backbone))


def generator_outputs(settings, backbone):
    """With what the discriminator gets of the text. No weight is zero, so that every layer has a say."""
    generator = built("generator", settings, backbone)
    text = encoded("abc")
    if generator.needs:
        source = backbone(torch.rand(3, 3, 32, 32))
        holes = torch.rand(3, 1, 32, 32).round()
        text = generator.prompt(
            PromptInputs(
                "abc",
                [EXTRAS, EXTRAS, replace(EXTRAS, dialog=EXTRAS.dialog * 2)],
                encoded,
                ["beak"],
                source,
                holes=holes,
            )
        )
    for weight in generator.parameters():
        weight.add_(0.01)
    return [*generator.sample(text).images, generator.normalised(text).sentence]


def discriminator_outputs(settings, backbone):
    discriminator = built("discriminator", settings, backbone)
    view = View([torch.randn(3, 3, side, side) for side in (16, 32)], backbone)
    features = [features.last for _, features in discriminator(discriminator.inputs(view))]
    return [*features, *discriminator.parameters()]


def mismatches(part, base, fields, outputs, backbone):
    """The options whose report disagrees with their effect."""

    def settings_with(change):
        t2i = merged({"generator": SMALL, "discriminator": {"width": 4}}, {part: base | change})
        return parse_settings({"size": 32, "text": {"width": 6}, "t2i": t2i})

    def outputs_of(settings):
        with seeded(CPU, 0), torch.no_grad():
            return [tensor.numpy().tobytes() for tensor in outputs(settings, backbone)]

    settings = settings_with({})
    before = outputs_of(settings)
    wrong = set()
    for option in fields.keys() - TRAINING:
        value = OTHER_VALUES.get(option, not getattr(getattr(settings.t2i, part), option))
        changed = settings_with({option: value})
        if (outputs_of(changed) == before) != bool(unread(changed, [f"t2i.{part}.{option}"])):
            wrong.add(option)
    return wrong


BASES = [{}, {"modulated": True, "augmented": False, "refiner": "joint"}]


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("kind", GENERATORS)
def test_generators(kind, base, backbone, tower):
    fields = dict(GeneratorSettings.model_fields)
    if GENERATORS[kind].needs_backbone:
        backbone = tower
    if kind != "stacked":
        del fields["word_cues"]  # refused
    if kind == "editing":
        del fields["side_pictures"]  # it replaces those layers, so only its random initial weights differ
    if kind == "text-adaptive":
        del fields["noise"]  # it ignores the latent vector, whose length only moves the condition's random numbers
    assert mismatches("generator", base | {"kind": kind}, fields, generator_outputs, backbone) == set()


@pytest.mark.parametrize("kind", [kind for kind, part in GENERATORS.items() if "centred" in part.Options.model_fields])
def test_generators_that_centre_their_text(kind, tower):
    base = {"kind": kind, "centred": True}
    assert mismatches("generator", base, {"unit_text": None}, generator_outputs, tower) == set()


def test_a_generator_of_one_stage(backbone):
    base = {"widths": (4,), "modulated": True}
    assert mismatches("generator", base, GeneratorSettings.model_fields, generator_outputs, backbone) == set()


@pytest.mark.parametrize("kind", [kind for kind, discriminator in DISCRIMINATORS.items() if discriminator.learns])
def test_discriminators(kind, backbone, tower):
    if kind == "clip-based":
        backbone = tower
    base = {"kind": kind, "losses": {"unconditional": 1, "class": 1}}
    fields = DiscriminatorSettings.model_fields
    assert mismatches("discriminator", base, fields, discriminator_outputs, backbone) == set()
