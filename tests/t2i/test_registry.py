"""A new generator or discriminator is one file and a recipe."""

import json
import sys

import pytest

import mirrorlab
from mirrorlab.t2i import models
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS
from mirrorlab.t2i.base.generator import GENERATORS, Generator, register_generator

PARTS = """
import torch
from torch import nn

from mirrorlab.common.errors import InputError
from mirrorlab.t2i.base.discriminator import Discriminator, Head, register_discriminator
from mirrorlab.t2i.base.generator import Generated, Generator, register_generator
from mirrorlab.t2i.settings import GeneratorOptions
from mirrorlab.training.options import Ignored


@register_generator("linear")
class LinearGenerator(Generator):
    conditions = 0

    class Options(GeneratorOptions):
        widths: Ignored[tuple[int, ...]] = (32, 32, 32)

    def __init__(self, settings, size, text):
        super().__init__(settings, size, text)
        self.layers = nn.Sequential(nn.Linear(settings.noise + text, 3 * size**2), nn.Unflatten(1, (3, size, size)))

    def generate(self, text, latent, noises):
        return Generated([self.layers(torch.cat([latent, text.sentence], dim=1)).tanh()])

    @classmethod
    def check(cls, settings, size):
        super().check(settings, size)
        if size > 32:
            raise InputError("One layer makes at most 32 px.")


class LinearHead(Head):
    serves = frozenset({"unconditional"})

    def __init__(self, size, width):
        super().__init__()
        self.body = nn.Conv2d(3, width, size)

    def unconditional(self, features):
        return features.pooled.sum(dim=1)


@register_discriminator("linear")
class LinearDiscriminator(Discriminator):
    serves = LinearHead.serves

    def make_heads(self, sizes, text, probe):
        return [LinearHead(size, self.settings.width) for size in sizes]
"""
RECIPE = """
size = 16
scenes = 16
report.write = false
encoders.batch = 4

[t2i]
batch = 4
generator = { kind = "linear", losses = { unconditional = 1 } }
discriminator = { kind = "linear", losses = { unconditional = 1 } }
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    """With the file as if it lay among the generators."""
    (tmp_path / "linear.py").write_text(PARTS, encoding="utf-8")
    recipe = tmp_path / "linear.toml"
    recipe.write_text(RECIPE, encoding="utf-8")
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    models.import_parts()
    options = {"recipe": recipe, "stage": "t2i", "steps": 2, "device": "cpu", "quiet": True}
    yield lambda settings: mirrorlab.run(out=tmp_path / "run", settings=settings, **options)
    del GENERATORS["linear"], DISCRIMINATORS["linear"], sys.modules[f"{models.__name__}.linear"]


def test_the_parts_of_a_new_file_train_and_generate(train, caplog):
    run = train({"t2i.generator.widths": [4], "t2i.discriminator.spectral": True})
    last = json.loads((run / "logs" / "t2i.json").read_text(encoding="utf-8"))[-1]
    assert last["step"] == 2
    assert {"discriminator/unconditional", "generator/unconditional"} <= last.keys()
    assert mirrorlab.load(run).generate("a red circle").size == (16, 16)
    assert "t2i.generator.widths has no effect: the 'linear' generator has no such option" in caplog.text
    assert "t2i.discriminator.spectral has no effect: the 'linear' discriminator has no such option" in caplog.text


@pytest.mark.parametrize(
    ("settings", "said"),
    [({"size": 64}, "at most 32 px"), ({"t2i.discriminator.losses.conditional": 1}, "no head for the conditional")],
)
def test_what_the_parts_of_a_new_file_cannot_do_is_refused(train, settings, said):
    with pytest.raises(mirrorlab.InputError, match=said):
        train(settings)


def test_two_generators_cannot_share_a_name():
    with pytest.raises(mirrorlab.InputError, match="'deep-fusion' is built in"):
        register_generator("deep-fusion")(Generator)
