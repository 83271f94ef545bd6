"""One training step on a device and on the CPU, from the same weights, images and noise."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data, load_data, training_texts
from mirrorlab.runs.folder import DataRecord, Index, Run
from mirrorlab.runs.recipes import DEFAULT_RECIPE, load_recipe, merged, nested
from mirrorlab.runs.settings import RunSettings, parse_settings
from mirrorlab.shared_encoders.image import BackboneSettings
from mirrorlab.shared_encoders.image.inception import ImportedBackbone
from mirrorlab.train.doctor import kernel
from mirrorlab.train.stages.graph import Stage, stage_graph
from mirrorlab.training.devices import has_bf16, in_precision, memory_format
from mirrorlab.training.job import Job
from mirrorlab.training.kernels import winograd
from mirrorlab.training.randomness import seeded
from mirrorlab.training.settings import LoopSettings
from mirrorlab.training.trainer import Trainer

CPU = torch.device("cpu")
WINOGRAD = "Winograd"
GANS = (DEFAULT_RECIPE, "mirrorgan-fast", "stackgan", "stackgan++", "attngan", "dmgan", "mirrorgan", "dfgan", "xmcgan")
SMALL = {
    "scenes": 32,
    **{f"{stage}.batch": 8 for stage in ("encoders", "caption", "t2i")},
    # Each device has its own dropout masks.
    **dict.fromkeys(("text.dropout", "caption.dropout", "caption.word_dropout"), 0.0),
}
TOLERANCES = {"fp32": (1e-3, 0.05), "bf16": (0.1, 0.5)}
"""Of a loss, and of a gradient. Rounding alone moves gradients, by putting rectifiers on the other side of zero."""
NEGLIGIBLE = {"fp32": 1e-3, "bf16": 0.3}
"""A tensor's error counts against its own gradient, but at least against this share of the whole network's."""


@dataclass(frozen=True)
class Step:
    losses: Mapping[str, float]
    gradients: Sequence[Mapping[str, Tensor]]  # for each phase, by the weights' names


@dataclass(frozen=True)
class Comparison:
    name: str
    precision: str
    loss_error: float | None = None  # relative; the largest of any term
    gradient_error: float | None = None  # relative; the largest of any tensor ...
    tensor: str | None = None  # ... which is this one
    failure: str | None = None  # where the device could not take the step

    @property
    def passed(self) -> bool:
        if self.loss_error is None or self.gradient_error is None:
            return False
        if self.name == WINOGRAD:
            return max(self.loss_error, self.gradient_error) <= kernel.TOLERANCES[self.precision]
        of_losses, of_gradients = TOLERANCES[self.precision]
        return self.loss_error <= of_losses and self.gradient_error <= of_gradients


Attempt = Callable[[torch.device, str], Step]
"""Takes a step on that device, in that precision."""


class NoiseFromTheCpu(TorchFunctionMode):
    """Devices draw other numbers from one seed, so here they are all drawn on the CPU."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        if function in (torch.rand, torch.randn, torch.randint) and "device" in named:
            return function(*arguments, **{**named, "device": CPU}).to(named["device"])
        return function(*arguments, **named)


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """Without oneDNN and Winograd's convolution, so that a CPU too is compared with something other than itself."""
    enabled = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with winograd.switched(False):
            yield
    finally:
        torch.backends.mkldnn.enabled = enabled


def _settings(recipe: str) -> RunSettings:
    return parse_settings(merged(load_recipe(recipe).values("tiny"), nested(SMALL)))


@contextmanager
def untrained_job(settings: RunSettings, stage: Stage, data: Data, device: torch.device) -> Iterator[Job]:
    """The stages before this one hand on their initial weights, which are the same on every device."""
    words = Vocabulary(SPECIALS).extended(training_texts(data.corpus)).words
    record = DataRecord(path=None, format=data.corpus.format, fingerprint="", pictures={})
    index = Index(recipe="", preset="", settings=settings, data=record, vocabulary=[*words])
    with tempfile.TemporaryDirectory() as folder:
        components = Components(Run(Path(folder), index), device)
        for name in (name for needed in stage.needs for name in needed.makes):
            components.run.save_weights(name, components.built(name).state_dict())
        yield stage.job(StageContext(components, data, quiet=True))


def _stage_step(recipe: str, stage_name: str, data: Data, device: torch.device, precision: str) -> Step:
    settings = _settings(recipe)
    stage = stage_graph(settings)[stage_name]
    losses = {}
    gradients = []
    with untrained_job(settings, stage, data, device) as job, seeded(device, "doctor"), NoiseFromTheCpu():
        trainer = Trainer(job, LoopSettings(precision=precision), device, ())
        with in_precision(device, precision):
            context = job.context_at(0)
        for phase in job.phases:
            for term, loss in trainer.backward(phase, context).items():
                losses[f"{phase.name}/{term}"] = loss.item()
            weights = trainer.live.named_parameters()
            gradients.append({name: weight.grad.cpu() for name, weight in weights if weight.grad is not None})
            trainer.live.zero_grad()
    return Step(losses, gradients)


def _inception_step(device: torch.device, precision: str) -> Step:
    """The gradient that a generator gets through the `paper` preset's backbone, here with seeded weights."""
    with seeded(CPU, "doctor"):
        backbone = ImportedBackbone(BackboneSettings(), 64)
        images = torch.rand(1, 3, 64, 64) * 2 - 1
        direction = torch.randn(17 * 17, 768)
    backbone.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
    images = images.to(device).requires_grad_()
    with in_precision(device, precision):
        regions = backbone(images).regions.float()
    loss = (regions - direction.to(device)).square().mean()
    return Step({"regions": loss.item()}, [{"pictures": torch.autograd.grad(loss, images)[0].cpu()}])


def _compare(name: str, precision: str, found: Step, expected: Step) -> Comparison:
    loss_errors = [abs(found.losses[term] - loss) / max(abs(loss), 1) for term, loss in expected.losses.items()]
    errors = {}
    for ours, theirs in zip(found.gradients, expected.gradients, strict=True):
        floor = NEGLIGIBLE[precision] * torch.stack([gradient.norm() for gradient in theirs.values()]).norm()
        for tensor, gradient in theirs.items():
            error = (ours.get(tensor, 0) - gradient).norm() / gradient.norm().maximum(floor)
            errors[tensor] = error.nan_to_num(torch.finfo().max).item()
    worst = max(errors, key=errors.__getitem__)
    loss_error = torch.tensor(loss_errors).nan_to_num(torch.finfo().max).max().item()
    return Comparison(name, precision, loss_error, errors[worst], worst)


def _winograd(precision: str) -> Comparison:
    """Its outputs stand in the place of a loss."""
    errors = kernel.kernel_errors(precision)
    of_outputs = max(error for name, error in errors.items() if "gradient" not in name)
    of_gradients = max(error for name, error in errors.items() if "gradient" in name)
    return Comparison(WINOGRAD, precision, of_outputs, of_gradients, max(errors, key=errors.__getitem__))


def comparisons(device: torch.device) -> Iterator[Comparison]:
    """In fp32, and for the GANs also in bf16, where a run would choose that.

    If Winograd's convolution is wrong, the steps are taken without it, to show whether turning it off is enough.
    """
    data = load_data(None, _settings(DEFAULT_RECIPE), quiet=True)
    lower = ["bf16"] if has_bf16(device) else []
    has_kernel = device.type == "cpu" and winograd.library() is not None
    of_kernel = [_winograd(precision) for precision in ("fp32", *lower)] if has_kernel else []
    yield from of_kernel
    sound = all(check.passed for check in of_kernel)
    attempts: dict[str, tuple[Attempt, list[str]]] = {
        "encoders": (partial(_stage_step, DEFAULT_RECIPE, "encoders", data), ["fp32"]),
        "captioner": (partial(_stage_step, DEFAULT_RECIPE, "caption", data), ["fp32"]),
        **{recipe: (partial(_stage_step, recipe, "t2i", data), ["fp32", *lower]) for recipe in GANS},
        "Inception-v3": (_inception_step, ["fp32"]),
    }
    for name, (attempt, precisions) in attempts.items():
        with _plain_kernels():
            expected = attempt(CPU, "fp32")
        for precision in precisions:
            try:
                with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), winograd.switched(sound):
                    found = attempt(device, precision)
            except RuntimeError as error:
                yield Comparison(name, precision, failure=str(error).strip().partition("\n")[0])
            else:
                yield _compare(name, precision, found, expected)
