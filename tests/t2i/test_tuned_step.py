"""The tuned step computes what the plain one does, and the loop's options keep their meaning."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from mirrorlab.training.job import Job, Phase
from mirrorlab.training.settings import LoopSettings, OptimiserSettings
from mirrorlab.training.trainer import Trainer

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


def test_losses_and_gradients_equal_the_plain_attngan_steps(monkeypatch):
    """In fp64, where no rectifier's input is within rounding of zero."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from step_pair import Case, Plain, Tuned, differences

    case = Case(batch=3, generator_width=4, discriminator_width=4)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.random.fork_rng([]):
            apart = differences(Tuned(case, "fp32").look(), Plain(case).look())
    finally:
        torch.set_default_dtype(torch.float32)
    assert max(apart.values()) < 1e-5


@dataclass
class Rows:
    inputs: torch.Tensor


def fitted(device, rows, term=lambda outputs: outputs.square().mean(), **settings):
    """The weights and the last loss after eight steps of `rows` inputs a batch."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layer, inputs = torch.nn.Linear(3, 2).to(device), torch.randn(64, 3).to(device)
    optimiser = OptimiserSettings(rate=0.1, warm_up=6)
    phase = Phase("fit", ["layer"], {"loss": (1.0, lambda step: term(layer(step.inputs)))}, optimiser)
    job = Job({"layer": layer}, [phase], lambda n: Rows(inputs.split(rows)[n].clone()), 1, [], dict, replayable=True)
    trainer = Trainer(job, LoopSettings(**settings), torch.device(device), (0,))
    losses = [trainer.step(step)["fit/loss"] for step in range(8)]
    return torch.cat([layer.weight.detach().flatten().cpu(), torch.tensor(losses)]), trainer


@pytest.mark.parametrize("device", DEVICES)
def test_accumulated_batches_make_the_step_of_their_union(device):
    torch.testing.assert_close(fitted(device, 4, accumulate=2)[0], fitted(device, 8)[0])


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_changes_the_products_and_not_the_weights_type(device):
    seen = set()
    result, _ = fitted(device, 8, lambda outputs: seen.add(outputs.dtype) or outputs.square().mean(), precision="bf16")
    assert (seen, result.dtype) == ({torch.bfloat16}, torch.float32)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("waits", [False, True])
def test_a_replayed_step_equals_a_plain_one_and_one_that_waits_for_the_host_is_not_replayed(waits):
    def noisy(outputs):
        return (outputs - torch.randn_like(outputs)).square().mean() * (outputs.abs().sum().item() if waits else 1)

    replayed, trainer = fitted("cuda", 8, noisy, replay=True)
    torch.testing.assert_close(replayed, fitted("cuda", 8, noisy)[0])
    assert [replay.recording is None for replay in trainer.replays.values()] == [waits]


def test_a_lazy_term_counts_rarely_and_as_much_in_all():
    phase = Phase("fit", [], {"often": (1.0, abs), "rare": (0.5, abs)}, OptimiserSettings(), every=2, lazy={"rare": 3})
    due = [{name: weight for name, (weight, _) in phase.at(step).terms.items()} for step in range(7)]
    assert due == [{"often": 1, "rare": 1.5}, {}, {"often": 1}, {}, {"often": 1}, {}, {"often": 1, "rare": 1.5}]
