"""The prior trains alone before the decoder, and stops when it begins to learn its images by heart."""

import json
from pathlib import Path

import pytest
import torch

from mirrorlab.common.errors import InputError
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import load_recipe, merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.train.stages.graph import stage_graph

RECIPE = Path(__file__).parents[2] / "micro-latent.toml"
ALONE = {"t2i.prior": {"enabled": True, "batch": 16, "optimiser": {"rate": 1e-2}}}


def first_weights(path, stage):
    run = Run.open(path)
    context = StageContext(Components(run, torch.device("cpu")), load_data(None, run.settings, True), True)
    return stage_graph(run.settings)[stage].job(context).components


def test_the_gan_starts_with_the_prior_that_validated_best(train, tmp_path, caplog):
    caplog.set_level("INFO")
    long = {"t2i.prior.steps": 4000, "t2i.prior.patience": 2, "unpaired": {"kept": 0.1, "prior": 0}, "scenes": 160}
    path = train(tmp_path / "run", recipe=RECIPE, settings=ALONE | long)
    record = Run.open(path).stage("prior")
    rows = json.loads((path / "logs" / "prior.json").read_bytes())
    fits = {row["step"]: row["validation/flow_fit"] for row in rows if "validation/flow_fit" in row}
    assert record.ended_by == "patience"
    assert "(t2i.prior.patience)" in caplog.text
    assert record.result["step"] == max(fits, key=fits.get) < record.step
    started = first_weights(path, "t2i")["generator"].prior.state_dict()
    torch.testing.assert_close(started, Run.open(path).load_weights("prior"))


def test_a_fine_tuned_run_continues_its_parents_prior(latent, train, tmp_path):
    path = train(tmp_path / "run", recipe=None, start_from=latent, stage="code", settings=ALONE)
    parents = Components(Run.open(latent), torch.device("cpu")).trained("generator").prior
    torch.testing.assert_close(first_weights(path, "prior")["prior"].state_dict(), parents.state_dict())


def test_a_frozen_prior_is_the_parents_and_stays_so_while_the_decoder_trains(latent, train, tmp_path):
    frozen = {"encoders.frozen": True, "t2i.prior.frozen": True, "t2i.steps": 2}
    path = train(tmp_path / "run", recipe=None, start_from=latent, settings=frozen)
    before, after = (Run.open(run).load_weights("generator") for run in (latent, path))
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"decoder"}
    with pytest.raises(InputError, match="nothing to train"):
        train(tmp_path / "no", recipe=None, start_from=latent, settings=frozen | {"t2i.generator.frozen_decoder": True})


def test_variants_of_the_decoder_share_the_prior_and_a_frozen_gan_has_none():
    def graph(changes):
        values = merged(merged(load_recipe(RECIPE).values("tiny"), nested(ALONE)), nested(changes))
        return stage_graph(parse_settings(values))

    key = graph({})["prior"].key("")
    assert graph({"t2i.generator.losses.redescription": 5.0, "t2i.batch": 8})["prior"].key("") == key
    for changes in ({"gan_seed": 1}, {"t2i.generator.code.summary": 2}, {"t2i.generator.prior.layers": 2}):
        assert graph(changes)["prior"].key("") != key
    assert "prior" not in graph({"t2i.frozen": True})
