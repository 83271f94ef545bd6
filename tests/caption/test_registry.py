"""A captioner is one file: it registers, declares and checks itself."""

import sys

import pytest

import mirrorlab
from mirrorlab.caption import models
from mirrorlab.caption.captioner import register_captioner
from mirrorlab.caption.checks import check_captioner
from mirrorlab.caption.models import CAPTIONERS, CaptionSettings
from mirrorlab.caption.settings import SelfCriticalSettings
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.folder import Run
from mirrorlab.runs.settings import parse_settings
from mirrorlab.shared_encoders.image import BackboneSettings
from mirrorlab.train.unread import unread

GRU = """
from torch import nn

from mirrorlab.caption.autoregressive import RecurrentCaptioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.captioner import register_captioner
from mirrorlab.common.errors import InputError


@register_captioner("gru")
class Gru(RecurrentCaptioner):
    @classmethod
    def check(cls, caption):
        if caption.hidden != caption.width:
            raise InputError("The GRU needs caption.hidden equal to caption.width.")

    def build_layers(self, settings, spec):
        self.to_hidden = nn.Linear(spec.probe.pooled.shape[-1], settings.hidden)
        self.cell = nn.GRUCell(settings.width, settings.hidden)

    def start(self, image):
        hidden = self.to_hidden(image.pooled)
        return State((hidden[:, None],), (hidden,))

    def advance(self, state, word):
        hidden = self.cell(word, state.memory[0])
        return (hidden,), State(state.image, (hidden,)), word[:, :0]
"""
RECIPE = 'extends = "nic"\ncaption.model = "gru"\n'


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """The file of a recipe whose captioner is one more file among the models."""
    (tmp_path / "gru.py").write_text(GRU, encoding="utf-8")
    (tmp_path / "gru.toml").write_text(RECIPE, encoding="utf-8")
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    models.import_models()
    yield str(tmp_path / "gru.toml")
    del CAPTIONERS["gru"], sys.modules[models.gru.__name__], models.gru


def test_a_captioner_of_one_file_trains_through_a_recipe(recipe, train, data, tmp_path):
    run = train(tmp_path / "run", recipe, data, steps=2, alone=True)
    initial = open_pipeline(run, "cpu").components.built("captioner")
    trained = open_pipeline(run, "cpu").components.trained("captioner")
    assert Run.open(run).stage("caption").step == 2
    assert type(trained) is CAPTIONERS["gru"]
    assert not trained.cell.weight_hh.equal(initial.cell.weight_hh)
    assert "zebra" in mirrorlab.load(run).caption(data / "000000000001.png", include="zebra")


def test_its_own_check_refuses_a_run_before_anything_is_written(recipe, train, tmp_path):
    with pytest.raises(mirrorlab.InputError, match="The GRU needs"):
        train(tmp_path / "run", recipe, settings={"caption.hidden": 6})
    assert not (tmp_path / "run").exists()


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="'updown' is built in"):
        register_captioner("updown")(CAPTIONERS["nic"])


@pytest.mark.parametrize(
    ("caption", "trunk", "cause"),
    [
        ({"model": "aoa", "heads": 5}, {}, "multiple of caption.heads"),
        ({"model": "m2", "encoder_layers": 0}, {}, "memory in the encoder"),
        ({"model": "nbt"}, {"name": "shapes"}, "adds the detector's names"),
        ({"model": "stylenet", "captions": 2}, {}, "one style"),
        ({"model": "densecap"}, {}, "learns its own words"),
        ({"model": "change"}, {"name": "files:x"}, "whole grid"),
        ({"model": "gcn-lstm"}, {}, "by their boxes"),
        ({"model": "retrieval"}, {"tune": True}, "no gradient to the backbone"),
        ({"model": "sat", "tune": True}, {}, "is for caption.model=pretrained"),
    ],
)
def test_what_a_captioner_cannot_take_is_refused(caption, trunk, cause):
    with pytest.raises(mirrorlab.InputError, match=cause):
        check_captioner(CaptionSettings(**caption), SelfCriticalSettings(), BackboneSettings(**trunk))


@pytest.mark.parametrize(
    ("option", "without_effect"),
    [
        ("losses.coverage", {"template", "retrieval", "pretrained", "densecap", "relational", "skeleton", "compcap"}),
        ("beam", {"template", "retrieval"}),
        ("optimiser", {"retrieval", "pretrained"}),
        ("framing", {"densecap", "relational", "asg2caption"}),
    ],
)
def test_a_captioner_names_the_common_options_that_it_does_not_read(option, without_effect):
    def names_it(name):
        settings = parse_settings({"task": "caption", "caption": {"model": name}})
        return bool(unread(settings, [f"caption.{option}"]))

    assert set(filter(names_it, CAPTIONERS)) == without_effect
