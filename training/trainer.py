"""The state of a job in training, and one step of it."""

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mirrorlab.corpus.errors import InputError
from mirrorlab.training.job import Job, Phase
from mirrorlab.training.randomness import seeded

HALF_LIFE = 0.05
"""Of the moving average, as a share of the steps so far: early on, it soon forgets the initial weights."""


class Diverged(InputError):
    """A loss or a weight stopped being a finite number."""


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


class Trainer:
    def __init__(self, job: Job, average: float, device: torch.device, key: tuple[object, ...]) -> None:
        self.job, self.average, self.device, self.key = job, average, device, key
        self.live = nn.ModuleDict(job.components).train()
        self.averages = nn.ModuleDict({name: copy.deepcopy(job.components[name]) for name in job.averaged})
        self.averages.eval().requires_grad_(False)
        self.optimisers = {phase.name: self._optimiser(phase) for phase in job.phases}
        live = self.live.state_dict()
        self._pairs = [(tensor, live[name]) for name, tensor in self.averages.state_dict().items()]

    def _optimiser(self, phase: Phase) -> torch.optim.Optimizer:
        parameters = [p for name in phase.trains for p in self.live[name].parameters() if p.requires_grad]
        settings = phase.optimiser
        fused = self.device.type in ("cpu", "cuda")
        return torch.optim.AdamW(
            parameters, settings.rate, settings.betas, weight_decay=settings.weight_decay, fused=fused
        )

    def step(self, step: int) -> dict[str, float]:
        """Run every phase once, and return each term's value before weighting."""
        values: dict[str, float] = {}
        with seeded(self.device, *self.key, step), torch.enable_grad():
            context = self.job.context_at(step)
            for phase in self.job.phases:
                if step % phase.every == 0:
                    values |= self._run(phase, context, step)
        self._update_averages(step)
        return values

    def _run(self, phase: Phase, context: object, step: int) -> dict[str, float]:
        losses = {name: term(context) for name, (_, term) in phase.terms.items()}
        values = dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True))
        for name, value in values.items():
            if not math.isfinite(value):
                raise Diverged(f"The {phase.name} loss {name!r} became {value} at step {step + 1}.")
        optimiser = self.optimisers[phase.name]
        group = optimiser.param_groups[0]
        total = torch.stack([weight * losses[name] for name, (weight, _) in phase.terms.items()]).sum()
        total.backward(inputs=group["params"])  # naming the inputs skips every other network's weight gradients
        if phase.optimiser.clip:
            nn.utils.clip_grad_norm_(group["params"], phase.optimiser.clip)
        group["lr"] = phase.optimiser.rate_at(step, self.job.steps_per_epoch)
        for weight in group["params"] if phase.optimiser.kernel_decay else ():
            if weight.ndim == 4:
                weight.detach().mul_(1 - group["lr"] * phase.optimiser.kernel_decay)
        optimiser.step()
        optimiser.zero_grad()
        return {f"{phase.name}/{name}": value for name, value in values.items()}

    def _update_averages(self, step: int) -> None:
        kept = min(self.average, 0.5 ** (1 / (HALF_LIFE * (step + 1))))
        for average, live in self._pairs:
            if average.is_floating_point():
                average.lerp_(live, 1 - kept)
            else:
                average.copy_(live)

    def assess(self) -> tuple[dict[str, Tensor], dict[str, float]]:
        """The weights that the stage would hand on now, and their validation figures."""
        result = copy.deepcopy(self.averages)
        with seeded(self.device, *self.key, "validation"), torch.no_grad():
            if self.job.settle:
                self.job.settle(dict(result.items()))
            figures = self.job.validate(dict(result.items()))
        weights = self.live.state_dict() | result.state_dict()
        return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}, figures

    def check_finite(self, step: int) -> None:
        for name, tensor in self.live.state_dict().items():
            if not tensor.isfinite().all():
                raise Diverged(f"The weights {name!r} were no longer finite after step {step}.")

    def state(self) -> dict[str, Tensor]:
        tensors = self.live.state_dict(prefix="live.") | self.averages.state_dict(prefix="average.")
        for phase, optimiser in self.optimisers.items():
            for index, entries in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser.{phase}.{index}.{name}": value for name, value in entries.items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.live.load_state_dict(under("live.", tensors))
        self.averages.load_state_dict(under("average.", tensors))
        for phase, optimiser in self.optimisers.items():
            parameters = optimiser.param_groups[0]["params"]
            state: dict[int, dict[str, Tensor]] = {}
            for key, value in under(f"optimiser.{phase}.", tensors).items():
                index, name = key.split(".")
                if value.ndim:  # fused Adam walks memory, so a moment must be laid out like its weight
                    value = torch.empty_like(parameters[int(index)]).copy_(value)
                state.setdefault(int(index), {})[name] = value.clone()
            optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})
