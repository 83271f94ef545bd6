"""A setting without effect gets a warning, and each part declares the options that its code reads."""

import ast
import inspect
import logging
import shutil
import textwrap
from functools import cache
from operator import attrgetter
from pathlib import Path

import pytest
import torch
from torchvision.transforms.functional import to_tensor

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import built_in, parse_assignments
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.shared_encoders.image import BACKBONES, Backbone, BackboneSettings, build_backbone
from mirrorlab.shared_encoders.image.base import BackboneOptions
from mirrorlab.shared_encoders.text import TEXT_ENCODERS
from mirrorlab.shared_encoders.text.encoder import TextOptions
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.train.notices import warn_of_no_effect
from mirrorlab.train.request import Request
from mirrorlab.train.unread import unread
from mirrorlab.training.options import OnlyIf
from mirrorlab.training.settings import Settings

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
NOTHING = dict.fromkeys(("data", "recipe", "preset", "minutes", "steps", "seed", "start_from", "encoders"))


@pytest.fixture
def warnings_of(caplog):
    def call(*assignments, earlier=None, **options):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "mirrorlab"):
            request = Request(**NOTHING | {"settings": parse_assignments(assignments)} | options)
            warn_of_no_effect(request, request.resolve(earlier)[2], earlier)
        return caplog.messages

    return call


@pytest.mark.parametrize(
    ("assignment", "idle", "used"),
    [
        ("t2i.batch=4", {"recipe": "updown"}, {}),
        ("gan_seed=4", {"recipe": "updown"}, {}),
        ("t2i.batch=4", {"stage": "caption"}, {"stage": "t2i"}),
        ("caption.batch=4", {"stage": "t2i", "recipe": "attngan"}, {"stage": "t2i"}),
        ("encoders.batch=4", {"recipe": "updown", "preset": "laptop"}, {"recipe": "updown"}),
        ("text.width=4", {"recipe": "updown", "preset": "laptop"}, {"recipe": "updown"}),
        ("scst.samples=4", {"recipe": "aoa"}, {"recipe": "aoa", "preset": "paper"}),
        ("t2i.sketch.batch=4", {}, {"recipe": "stackgan"}),
        ("t2i.layout.width=4", {}, {"recipe": "objgan"}),
        ("data.caption_column=alt", {}, {"data": Path("mine")}),
        ("scenes=99", {"data": Path("mine")}, {}),
        ("t2i.generator.refiner=memory", {"recipe": "dfgan"}, {}),
        ("t2i.generator.style_text=0.5", {"recipe": "attngan"}, {}),
        ("t2i.generator.tiled_mask=true", {"recipe": "stackgan++"}, {"recipe": "dmgan"}),
        ("t2i.generator.modulated=false", {"recipe": "dfgan"}, {"recipe": "attngan"}),
        ("t2i.discriminator.spectral=true", {"recipe": "dfgan"}, {"recipe": "attngan"}),
        ("t2i.discriminator.gain=2", {"recipe": "attngan"}, {}),
        ("t2i.generator.lazy.damsm=2", {"recipe": "mirrorgan"}, {"recipe": "attngan"}),
        ("t2i.augment.crop_from=whole", {}, {"preset": "paper", "recipe": "attngan"}),
        ("caption.heads=2", {}, {"recipe": "transformer"}),
        ("caption.beam=2", {"recipe": "template"}, {}),
        ("caption.optimiser.rate=0.1", {"recipe": "retrieval"}, {"recipe": "template"}),
        ("trunk.width=8", {"preset": "laptop"}, {}),
        ("t2i.epochs=2", {"steps": 3}, {"minutes": 3}),
        ("t2i.share=2", {"preset": "paper"}, {}),
        ("encoders.optimiser.floor=0.5", {}, {"preset": "paper"}),
    ],
)
def test_a_setting_is_named_only_where_it_has_no_effect(assignment, idle, used, warnings_of):
    (warning,) = warnings_of(assignment, **idle)
    assert warning.startswith(f"{assignment.partition('=')[0]} has no effect: ")
    assert warnings_of(assignment, **used) == []


def test_built_in_recipes_cause_no_warning(warnings_of):
    assert [warning for name in built_in() for warning in warnings_of(recipe=name, steps=3)] == []


def test_the_lines_of_a_users_recipe_are_named(warnings_of, tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('extends = "dmgan"\ntext.model = "x"\ntext.width = 12\nt2i.steps = 9', encoding="utf-8")
    assert [warning.split()[0] for warning in warnings_of(recipe=str(file))] == ["text.model"]
    warnings = warnings_of(recipe=str(file), steps=3, encoders=FORMAT_1)
    assert "text.model, text.width have no effect: --encoders brings its own." in warnings
    assert "t2i.steps has no effect: the command's budget outranks the recipe's." in warnings


def test_a_key_given_twice_is_named(warnings_of):
    assert warnings_of("t2i.batch=4", "t2i.batch=4") == []
    for second in ("t2i.batch=8", "t2i={batch=8}"):
        assert warnings_of("t2i.batch=4", second) == ["t2i.batch is set twice; 8 is used, and 4 is not."]
    assert warnings_of("seed=1", seed=2) == ["seed is set twice; 2 is used, and 1 is not."]


def test_what_comes_too_late_for_a_continued_run_is_named(cli, tmp_path, warnings_of):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    done = cli("run", "--out", run, "--start-from", FORMAT_1, "--set", "caption.steps=300", "--device", "cpu")
    assert done.code == 0
    assert "--start-from has no effect" in done.err
    assert "caption.steps has no effect: the caption stage is finished" in done.err
    assert warnings_of(earlier=Run.open(run), encoders=FORMAT_1)[0].startswith("--encoders has no effect")


def test_every_table_of_a_captioning_run_that_concerns_the_gan_is_unread():
    keys = flattened(RunSettings().model_dump())
    assert {key for key in keys if key.startswith(("t2i.", "mutual."))} <= {*unread(RunSettings(task="caption"), keys)}


@cache
def mentions(code):
    """The settings that a class or a function reads itself, and the project's code that it names."""
    tree, scope = ast.parse(textwrap.dedent(inspect.getsource(code))), vars(inspect.getmodule(code))
    options, named, owners = set(), [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("settings", "self.settings"):
            options.add(node.attr)
        elif isinstance(node, ast.Attribute) and inspect.isclass(owner := scope.get(ast.unparse(node.value))):
            named.append(getattr(owner, node.attr, None))
            owners.add(node.value)
        elif isinstance(node, ast.Name) and node not in owners:
            named.append(scope.get(node.id))
    defined = [one for one in named if inspect.isfunction(one) or inspect.isclass(one)]
    ours = [one for one in defined if one.__module__.startswith("mirrorlab.")]
    return options, [one for one in ours if not (inspect.isclass(one) and issubclass(one, Settings))]


def read_by(*codes):
    reached = [code for code in codes if code]
    for code in reached:
        reached += [one for one in dict.fromkeys(mentions(code)[1]) if one not in reached]
    return {option for code in reached for option in mentions(code)[0]}


PARTS = {"text": TEXT_ENCODERS, "caption": CAPTIONERS}
READ_IN_VAIN = {
    "transformer": {"slots"},  # multiplied by 0
}
READ_BY_THE_STAGE = {kind: {"sentences"} for kind in ("dcc", "noc", "lstm-c")}
FOR_ALL = {
    "text": {"width", "max_words", "vectors"},
    "caption": {"model", "losses", "tune"},
}
"""What every kind takes, or else refuses."""


def own_options(part, common):
    return part.Options.model_fields.keys() - common.model_fields.keys()


@pytest.mark.parametrize(("section", "kind"), [(section, kind) for section in PARTS for kind in PARTS[section]])
def test_a_part_declares_what_its_code_reads(section, kind):
    declared = own_options(PARTS[section][kind], TextOptions if section == "text" else CaptionOptions)
    table = attrgetter(section)(RunSettings())
    read = (read_by(PARTS[section][kind]) & type(table).model_fields.keys()) - FOR_ALL[section]
    assert declared == (read | READ_BY_THE_STAGE.get(kind, set())) - READ_IN_VAIN.get(kind, set())


OTHER_BACKBONE_OPTIONS = {
    "size": 64,
    "width": 8,
    "levels": (0,),
    "pooler": True,
    "blocks": (0,),
    "regions": (0,),
    "grid": 2,
    "count": 2,
    "places": False,
    "cells": 2,
    "vit": {"name": "test_vit"},
}


@pytest.mark.parametrize("kind", ["small", "pixels", "shapes"])
def test_a_backbone_declares_what_changes_its_features(kind):

    pictures = 2 * to_tensor(scenes(32, 16).splits["train"][0].image.open())[None] - 1

    def features(**options):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            found = build_backbone(BackboneSettings(name=kind, **options), 32).eval()(pictures)
        return [tensor.tolist() for tensor in (found.regions, found.cells, *found.maps) if tensor is not None]

    changing = {name for name, value in OTHER_BACKBONE_OPTIONS.items() if features(**{name: value}) != features()}
    assert changing == own_options(BACKBONES[kind], BackboneOptions)


@pytest.mark.parametrize("kind", sorted(BACKBONES.keys() - {"small", "pixels"}))
def test_a_pretrained_backbone_declares_what_it_reads_beyond_its_base(kind):
    read = read_by(BACKBONES[kind]) & OTHER_BACKBONE_OPTIONS.keys()
    assert read - read_by(Backbone) <= own_options(BACKBONES[kind], BackboneOptions) <= read


@pytest.mark.parametrize("parts", [TEXT_ENCODERS, BACKBONES, CAPTIONERS, GENERATORS, DISCRIMINATORS])
def test_parts_that_share_an_option_agree_on_its_type_and_default(parts):
    declared = {}
    for part in parts.values():
        for name, field in part.Options.model_fields.items():
            limits = [mark for mark in field.metadata if not isinstance(mark, OnlyIf)]
            assert declared.setdefault(name, (field.annotation, field.default, limits)) == (
                field.annotation,
                field.default,
                limits,
            ), name
