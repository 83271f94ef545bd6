"""Pseudo-pairs and the full cycle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.corpus.scenes import generate
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import DEFAULT_RECIPE, load_recipe, merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.train.stages.pseudo_pairs import with_pseudo_pairs
from mirrorlab.train.unread import unread
from mirrorlab.training.trainer import Trainer

CPU = torch.device("cpu")
RECIPE = Path(__file__).parents[2] / "micro-latent.toml"
FROZEN = {"trunk": {"name": "test_resnet", "size": 32, "grid": 2, "regions": [1]}}
HIDDEN = FROZEN | {"unpaired.kept": 0.25, "unpaired.matches": 2}
CYCLES = {"mutual": {"captioner": "joint", "batch": 4, "cycles": {"image": 1, "text": 1}}}
COLOURS = {"red": (220, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 220)}


def context_of(path, data=None, changes=None):
    run = Run.open(path)
    run.index.settings = parse_settings(merged(run.settings.model_dump(), nested(changes or {})))
    return StageContext(Components(run, CPU), load_data(data, run.settings, True), True)


def trainer_of(context):
    stage = stage_graph(context.settings)["t2i"]
    return Trainer(stage.job(context), stage.settings, CPU, (0,))


def walls(root, count, captioned):
    root.mkdir(parents=True)
    rng = np.random.default_rng(count)
    for number in range(count):
        name = [*COLOURS][number % 3]
        pixels = np.clip(COLOURS[name] + rng.normal(0, 25, (4, 4, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((16, 16)).save(root / f"{name}-{number}.png")
        if captioned:
            (root / f"{name}-{number}.txt").write_text(f"a {name} wall", encoding="utf-8")
    return root


def test_own_images_get_own_captions_that_suit_them(train, seeded_hub, tmp_path):
    data = walls(tmp_path / "data", 18, captioned=True)
    (captions := tmp_path / "captions.txt").write_text("red\ngreen\nblue\n" * 9 + "red brick", encoding="utf-8")
    own = {"pictures": str(walls(tmp_path / "more", 30, captioned=False)), "captions": str(captions), "matches": 1}
    run = train(tmp_path / "run", data, recipe=RECIPE, stage="encoders", settings=FROZEN | {"unpaired": own})
    context = context_of(run, data)
    real, pairs = context.pairs("train").examples, with_pseudo_pairs(context).pairs("train")
    assert [*pairs.examples[: len(real)]] == [*real]
    assert len(pairs) == len(real) + 30 == len(pairs.pixels)
    assert all(one.id.split("-")[0] in one.captions[0] for one in pairs.examples[len(real) :])
    assert {one.captions[0] for one in pairs.examples} >= {*COLOURS}
    assert "brick" in context.components.run.vocabulary.words
    captions.write_text("red", encoding="utf-8")
    with pytest.raises(mirrorlab.InputError, match="have changed"):
        train(run, data, recipe=RECIPE, settings=FROZEN | {"unpaired": own})


def test_every_stage_learns_from_pseudo_pairs_and_none_from_the_hidden_pairing(
    train, weights, seeded_hub, monkeypatch, tmp_path
):
    options = {"recipe": RECIPE, "steps": 2, "settings": HIDDEN | CYCLES}
    run = train(tmp_path / "run", **options)
    hidden = np.setdiff1d(np.arange(48), context_of(run).paired_rows)
    without = train(tmp_path / "without", **options | {"settings": HIDDEN | CYCLES | {"unpaired.matches": 0}})
    same = {name for name, stored in weights(run).items() if stored == weights(without)[name]}
    assert same == {"trunk.safetensors"}
    corpus = generate.scenes(16, 48)
    examples = corpus.splits["train"]
    for row, other in [(row, examples[at]) for row, at in zip(hidden, np.roll(hidden, 1), strict=True)]:
        examples[row] = replace(examples[row], captions=other.captions, label="all alike")
    monkeypatch.setattr(generate, "scenes", lambda *_: corpus)
    assert weights(train(tmp_path / "shuffled", **options)) == weights(run)


@pytest.mark.parametrize(
    ("changes", "matched"),
    [
        ({"unpaired.kept": 0.1}, True),
        ({"unpaired": {"pictures": "more", "captions": "more.txt"}}, True),
        ({"unpaired.pictures": "more"}, False),
        ({"unpaired": {"kept": 0.1, "decoder": False}}, False),
        ({"unpaired.kept": 0.1, "mutual.pictures": 0.5}, False),
        ({"unpaired.kept": 0.1, "trunk.name": "small"}, False),
    ],
)
def test_the_default_matches_where_it_can_and_else_says_why_not(changes, matched):
    values = load_recipe(DEFAULT_RECIPE).values("laptop", photographs=True)
    settings = parse_settings(merged(values, nested(changes)))
    assert settings.has_pseudo_pairs == matched == (not unread(settings, ["unpaired.matches"]))
    other = parse_settings(merged(settings.model_dump(), {"unpaired": {"matches": 1}}))
    assert (stage_graph(settings)["encoders"].key("") != stage_graph(other)["encoders"].key("")) == matched


@pytest.mark.parametrize("cycle", ["image_cycle", "text_cycle"])
def test_each_cycle_reaches_both_of_its_ends(cycle, latent):
    trainer = trainer_of(context_of(latent, changes=CYCLES | {"unpaired.kept": 0.5}))
    phase = next(one for one in trainer.job.phases if one.name == "prior")
    trainer.backward(replace(phase, terms={cycle: phase.terms[cycle]}), trainer.job.context_at(0))
    moved = [name for name, weight in trainer.live.named_parameters() if weight.grad is not None and weight.grad.any()]
    assert {name.removeprefix("generator.").split(".")[0] for name in moved} == {"prior", "joint_captioner"}


def test_a_joint_captioner_learns_each_caption_on_the_image_generated_for_it(latent):
    """The decoder's own batch holds other images, which have no caption."""
    trainer = trainer_of(context_of(latent, changes={"mutual.captioner": "joint", "unpaired.kept": 0.5}))
    step, seen = trainer.job.context_at(0), []
    trainer.live["joint_captioner"].register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    trainer.job.phases[-1].terms["generated"][1](step)
    ((image, text),) = seen
    assert torch.equal(image.pooled, step.from_text.fake.features.pooled)
    assert torch.equal(text.ids, step.captioned.text.ids)


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        ("mutual.cycles.image=1", "mutual.captioner=joint"),
        ("mutual.captioner=joint mutual.cycles.txt=1", "Did you mean 'text'"),
        ("mutual.captioner=joint mutual.cycles.image=1 unpaired.captions=more.txt", "Nothing would learn"),
    ],
)
def test_a_mistake_is_named_before_training(assignments, said, cli, tmp_path):
    done = cli("run", "--out", tmp_path / "run", "--recipe", RECIPE, *(f"--set={one}" for one in assignments.split()))
    assert (done.code, said in done.err, (tmp_path / "run").exists()) == (2, True, False)
