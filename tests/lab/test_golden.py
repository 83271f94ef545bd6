"""The one sweep of all recipes. Stored runs depend on stage keys, the names and shapes of weights, and the losses.

The golden files are of the settings in `stored/recipe-settings.json`, which stand for runs that users have stored.
Neither is ever rewritten, so a recipe can be tuned without touching them.
"""

import json
import math
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

from mirrorlab.common.files import key_of
from mirrorlab.runs.data import load_data
from mirrorlab.runs.recipes import built_in, load_recipe, merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.train.doctor.gradients import untrained_job
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training.trainer import Trainer

GOLDEN = Path(__file__).with_name("golden")
STORED = json.loads((GOLDEN.with_name("stored") / "recipe-settings.json").read_text(encoding="utf-8"))
CPU = torch.device("cpu")
SMALL = {"scenes": 24, "encoders.batch": 6, "caption.batch": 6, "t2i.batch": 6}
NEEDS_A_DOWNLOAD = {"pretrained"}
TOLERANCES = (2e-3, 5e-2)
"""By step. Adam's first update is the gradient's sign, which rounding flips where a gradient is nearly zero."""
MOVED_BY_ROUNDING = {"generator/unconditional"}
"""Already in the first step: under the hinge loss, the gradients of a logit's bias cancel but for rounding."""


class StableRandomness(TorchFunctionMode):
    """Versions of torch agree on `rand` and `randn`, but draw other integers, choices and dropout masks."""

    def __torch_function__(self, function, types, arguments=(), named=None):
        named = named or {}
        if function is torch.nn.functional.dropout:
            share = named["p"] * named["training"]
            return arguments[0] * (torch.rand(arguments[0].shape) >= share) / (1 - share)
        if function is torch.randint:
            high, shape = arguments
            return (high * torch.rand(shape, dtype=torch.float64)).long()
        if function is torch.multinomial:
            return (arguments[0] / -torch.rand(arguments[0].shape).log()).argmax(dim=-1, keepdim=True)
        return function(*arguments, **named)


def first_steps(settings, stage, data):
    with untrained_job(settings, stage, data, CPU) as job, StableRandomness():
        trainer = Trainer(job, stage.settings, CPU, ("golden",))
        shapes = {name: list(tensor.shape) for name, tensor in trainer.live.state_dict().items()}
        losses = [trainer.step(step) for step in range(2)] if job.phases else []
    return {"weights": key_of(shapes), "tensors": len(shapes), "losses": losses}


def stages_of(settings, recipe):
    data = load_data(None, settings, quiet=True)
    found = {name: {"key": stage.key("")} for name, stage in stage_graph(settings).items()}
    for name, stage in stage_graph(settings).items():
        if settings.task == "caption" or name not in ("encoders", "caption") or recipe == "mirrorgan-fast":
            found[name] |= first_steps(settings, stage, data)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted(set(built_in()) - NEEDS_A_DOWNLOAD))
def test_a_recipe_trains_and_its_stored_runs_keep_their_keys_and_first_losses(recipe, on_clip):
    small = SMALL | on_clip if recipe == "galip" else SMALL
    settings = parse_settings(merged(load_recipe(recipe).values("tiny"), nested(small)))
    if recipe not in STORED or parse_settings(STORED[recipe]) != settings:
        first, second = [*stages_of(settings, recipe).values()][-1]["losses"]
        assert all(map(math.isfinite, [*first.values(), *second.values()]))
        assert all(first[name] != second[name] for name in second)
    if recipe not in STORED:
        return
    found = stages_of(parse_settings(STORED[recipe]), recipe)
    expected = json.loads((GOLDEN / f"{recipe}.json").read_text(encoding="utf-8"))
    for stage in expected.values():
        for step, losses in enumerate(stage.get("losses", [])):
            for name, loss in losses.items():
                tolerance = TOLERANCES[step or name in MOVED_BY_ROUNDING]
                losses[name] = pytest.approx(loss, rel=tolerance, abs=tolerance)
    assert found == expected
