"""The tuned step computes what the plain one does, and the loop's options keep their meaning."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from mirrorlab.training.job import Job, Phase
from mirrorlab.training.settings import LoopSettings, OptimiserSettings
from mirrorlab.training.trainer import Diverged, Trainer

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


def faint(outputs):
    return outputs.float().square().mean() * 1e-7


def test_fp16_learns_from_gradients_that_it_cannot_hold_unscaled(monkeypatch):
    expected = fitted("cpu", 8, faint)[0][:6]
    torch.testing.assert_close(fitted("cpu", 8, faint, precision="fp16")[0][:6], expected, atol=2e-3, rtol=0)
    monkeypatch.setattr(
        torch.GradScaler, "scale", lambda self, loss, scale=torch.GradScaler.scale: scale(self, 0 * loss) + loss
    )
    assert (fitted("cpu", 8, faint, precision="fp16")[0][:6] - expected).abs().max() > 0.05


def test_an_overflow_in_fp16_moves_no_weight_and_lowers_the_scale_which_a_checkpoint_keeps():
    untouched = fitted("cpu", 8, lambda outputs: outputs.sum() * 0)[0][:6]
    result, trainer = fitted("cpu", 8, lambda outputs: outputs.float().sum() * 1e4, precision="fp16")
    assert torch.equal(result[:6], untouched)
    resumed = fitted("cpu", 8, faint, precision="fp16")[1]
    resumed.restore(trainer.state())
    assert resumed.scaler.get_scale() == trainer.scaler.get_scale() == 2**16 / 2**8


def test_losses_that_are_read_late_keep_their_steps():
    factors = iter([1.0] * 8 + [1.0, 1.0, torch.nan, 1.0])
    trainer = fitted("cpu", 4, lambda outputs: outputs.sum() * 0 + next(factors))[1]
    unread = [trainer.advance(step) for step in range(8, 12)]
    assert trainer.read(unread[:2]) == [{"fit/loss": 1.0}] * 2
    with pytest.raises(Diverged, match="'loss' became nan at step 11"):
        trainer.read(unread)
