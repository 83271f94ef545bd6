"""The state of a job in training, and one step of it."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.training import distributed
from mirrorlab.training.devices import in_precision, precision_on
from mirrorlab.training.job import Job, Phase, Updates
from mirrorlab.training.randomness import seeded
from mirrorlab.training.replay import Replay
from mirrorlab.training.settings import LoopSettings

EMA_HALF_LIFE = 0.05
"""As a share of the steps so far: early on, the EMA soon forgets the initial weights."""

EMA_PREFIX = "average."  # of its tensors in a checkpoint
SCALE = "loss_scale"  # in a checkpoint of fp16 training: the scale, and the steps since it changed

Values = dict[tuple[str, str], Tensor]
"""Of each term, by phase and name."""


class Losses(NamedTuple):
    """Of one step, still on the device."""

    step: int
    names: list[tuple[str, str]]
    values: Tensor


class Diverged(InputError):
    """A loss or a weight stopped being a finite number."""


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _copy_of(networks: nn.ModuleDict) -> nn.ModuleDict:
    """cuDNN wants a recurrent layer's weights in one block of memory, which a plain copy breaks up."""
    copied = copy.deepcopy(networks)
    for layer in copied.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    return copied


class Trainer:
    def __init__(self, job: Job, settings: LoopSettings, device: torch.device, key: tuple[object, ...]) -> None:
        self.job = job
        self.settings = settings
        self.device = device
        self.key = key
        self.live = nn.ModuleDict(job.components).train()
        self.ema_networks = _copy_of(nn.ModuleDict({name: job.components[name] for name in job.ema}))
        self.ema_networks.eval().requires_grad_(False)
        self.preview: object = None  # the job's, at the latest validation
        # fp16 has few exponents, so losses are scaled up, and an update whose gradient overflows is left out.
        self.scaler = torch.GradScaler(device.type, enabled=precision_on(device, settings.precision) == "fp16")
        self.replays: dict[tuple[str, ...], Replay[Values]] | None = None  # by the terms of a step
        if (
            job.replayable
            and settings.replay
            and device.type == "cuda"
            and not self.scaler.is_enabled()
            and settings.accumulate * distributed.world_size() == 1
        ):
            self.replays = {}
        self.optimisers = {phase.name: self._optimiser(phase) for phase in job.phases}
        self._also_reached = {phase.name: self._weights(phase.also_reaches) for phase in job.phases}
        live = self.live.state_dict()
        pairs = [(tensor, live[name]) for name, tensor in self.ema_networks.state_dict().items()]
        self._ema_weights = list(zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True))
        self._ema_counters = list(zip(*(pair for pair in pairs if not pair[0].is_floating_point()), strict=True))

    def _weights(self, names: Sequence[str]) -> list[nn.Parameter]:
        return [
            weight for name in names for weight in self.live.get_submodule(name).parameters() if weight.requires_grad
        ]

    def _optimiser(self, phase: Phase) -> torch.optim.Optimizer:
        parameters = self._weights(phase.trains)
        settings = phase.optimiser
        fused = self.device.type in ("cpu", "cuda")
        recorded = self.replays is not None
        rate = torch.tensor(settings.rate, device=self.device) if recorded else settings.rate
        return torch.optim.AdamW(
            parameters, rate, settings.betas, weight_decay=settings.weight_decay, fused=fused, capturable=recorded
        )

    def step(self, step: int) -> dict[str, float]:
        """Run every phase once, and return each term's value before weighting."""
        return self.read([self.advance(step)])[0]

    def read(self, steps: Sequence[Losses]) -> list[dict[str, float]]:
        """The host waits for the device here, once for all these steps."""
        values = iter(distributed.mean(torch.cat([losses.values for losses in steps])).tolist())
        figures = [dict(zip(losses.names, values, strict=False)) for losses in steps]
        for losses, of_step in zip(steps, figures, strict=True):
            for (where, name), figure in of_step.items():
                if not math.isfinite(figure):
                    raise Diverged(f"The {where} loss {name!r} became {figure} at step {losses.step + 1}.")
        return [{"/".join(name): figure for name, figure in of_step.items()} for of_step in figures]

    def advance(self, step: int) -> Losses:
        """Run every phase once, without waiting for the device."""
        phases = [due for phase in self.job.phases if (due := phase.at(step)).terms]
        batches = self.settings.accumulate
        for phase in phases:
            group = self.optimisers[phase.name].param_groups[0]
            rate = phase.optimiser.rate_at(step, self.steps_per_epoch)
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        values: Values = {}
        # One batch's context serves all phases. Of several, only one fits in memory, so each phase makes them anew.
        for together in [phases] if batches == 1 else [[phase] for phase in phases]:
            for batch in range(step * batches, (step + 1) * batches):
                with seeded(self.device, *self.key, batch), torch.enable_grad():
                    with in_precision(self.device, self.settings.precision):
                        context = self.job.context_at(batch)
                    for name, value in self._work(together, descend=(batch + 1) % batches == 0)(context).items():
                        values[name] = values[name] + value if name in values else value
                    del context
        self.scaler.update()
        self._update_ema(step)
        return Losses(step, list(values), torch.stack(list(values.values())) / batches)

    def _work(self, phases: Sequence[Phase], descend: bool) -> Callable[[object], Values]:
        work = partial(self._train_on, phases, descend)
        if self.replays is None:
            return work
        if (names := tuple(f"{phase.name}/{term}" for phase in phases for term in phase.terms)) not in self.replays:
            self.replays[names] = Replay(work, self.device)
        return self.replays[names]

    def _train_on(self, phases: Sequence[Phase], descend: bool, context: object) -> Values:
        """Hand one batch to the job's `train_step`. Without `descend`, its gradients only accumulate."""
        due = {phase.name: phase for phase in phases}
        values: Values = {}

        def update(name: str) -> None:
            if name not in due:
                return
            for term, value in self.backward(due[name], context).items():
                values[name, term] = value
            if descend:
                self._descend(due[name])

        autocast = partial(in_precision, self.device, self.settings.precision)
        self.job.train_step(context, Updates(list(due), update, autocast))
        return values

    def backward(self, phase: Phase, context: object) -> dict[str, Tensor]:
        """Add one batch's share to the gradients of the phase's weights, and return each term."""
        with in_precision(self.device, self.settings.precision):
            losses = {name: term(context) for name, (_, term) in phase.terms.items()}
        for name, loss in losses.items():
            if not isinstance(loss, Tensor) or loss.ndim:
                raise InputError(f"The {phase.name} loss {name!r} must be a tensor of one number. Take its mean.")
            losses[name] = loss.float()
        share = 1 / self.settings.accumulate
        total = torch.stack([share * weight * losses[name] for name, (weight, _) in phase.terms.items()]).sum()
        weights = self.optimisers[phase.name].param_groups[0]["params"]
        # Naming the inputs skips every other network's weight gradients.
        self.scaler.scale(total).backward(inputs=[*weights, *self._also_reached[phase.name]])
        return {name: loss.detach() for name, loss in losses.items()}

    def _descend(self, phase: Phase) -> None:
        optimiser = self.optimisers[phase.name]
        group = optimiser.param_groups[0]
        distributed.average_gradients(group["params"])
        if phase.optimiser.clip:
            self.scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(group["params"], phase.optimiser.clip)
        if phase.optimiser.kernel_decay:
            for weight in group["params"]:
                if weight.ndim == 4:
                    weight.detach().mul_(1 - group["lr"] * phase.optimiser.kernel_decay)
        self.scaler.step(optimiser)
        optimiser.zero_grad()

    @property
    def steps_per_epoch(self) -> int:
        return max(1, self.job.steps_per_epoch // self.settings.accumulate)

    def _update_ema(self, step: int) -> None:
        decay = min(self.settings.average, 0.5 ** (1 / (EMA_HALF_LIFE * (step + 1))))
        if self._ema_weights:
            torch._foreach_lerp_(self._ema_weights[0], self._ema_weights[1], 1 - decay)
        if self._ema_counters:
            torch._foreach_copy_(self._ema_counters[0], self._ema_counters[1])

    def validate_ema(self) -> tuple[dict[str, Tensor], dict[str, float]]:
        """The weights that the stage would store at this step, with the EMA where it keeps one, and their figures."""
        result = _copy_of(self.ema_networks)
        with seeded(self.device, *self.key, "validation"), torch.no_grad(), distributed.single_process():
            if self.job.update_statistics:
                self.job.update_statistics(dict(result.items()))
            figures = self.job.validate(dict(result.items()))
            self.preview = self.job.preview and self.job.preview(dict(result.items()))
        weights = self.live.state_dict() | result.state_dict()
        return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}, figures

    def check_finite(self, step: int) -> None:
        for name, tensor in self.live.state_dict().items():
            if not tensor.isfinite().all():
                raise Diverged(f"The weights {name!r} were no longer finite after step {step}.")

    def state(self) -> dict[str, Tensor]:
        tensors = self.live.state_dict(prefix="live.") | self.ema_networks.state_dict(prefix=EMA_PREFIX)
        for phase, optimiser in self.optimisers.items():
            for index, entries in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser.{phase}.{index}.{name}": value for name, value in entries.items()}
        if scaling := self.scaler.state_dict():
            tensors[SCALE] = torch.tensor([scaling["scale"], scaling["_growth_tracker"]])
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.live.load_state_dict(under("live.", tensors))
        self.ema_networks.load_state_dict(under(EMA_PREFIX, tensors))
        if SCALE in tensors and self.scaler.is_enabled():
            scale, steps = tensors[SCALE].tolist()
            self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": scale, "_growth_tracker": int(steps)})
        for phase, optimiser in self.optimisers.items():
            parameters = optimiser.param_groups[0]["params"]
            state: dict[int, dict[str, Tensor]] = {}
            for key, value in under(f"optimiser.{phase}.", tensors).items():
                index, name = key.split(".")
                if value.ndim:  # fused Adam walks memory, so a moment must be laid out like its weight
                    value = torch.empty_like(parameters[int(index)]).copy_(value)
                state.setdefault(int(index), {})[name] = value.clone()
            optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})
