"""The plain and the tuned AttnGAN step, on the same seeded weights, images, text and noise."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import plain_attngan as plain
import timm
import torch
from torch import Tensor, nn

from mirrorlab.corpus.batches import Batch, Text
from mirrorlab.runs.recipes import load_recipe, merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image import build_backbone
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.layers import initialise_orthogonally
from mirrorlab.t2i.models.stacked import StackedDiscriminator, StackedGenerator
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.t2i.step import GanStep, Networks
from mirrorlab.t2i.train import phases, train_step
from mirrorlab.training.devices import laid_out, memory_format
from mirrorlab.training.job import Job
from mirrorlab.training.trainer import Trainer

SIZE = 256
TEXT = 256
WORDS = 18
Outcome = tuple[dict[str, float], dict[str, list[Tensor]]]
"""Each network's loss and gradients."""


@dataclass(frozen=True)
class Case:
    """By default the published sizes for CUB."""

    device: str = "cpu"
    batch: int = 20
    generator_width: int = 32
    discriminator_width: int = 64

    def inputs(self) -> list[Tensor]:
        """Real images, noise, sentences, words [B, D, T] and their mask."""
        torch.manual_seed(1)
        mask = torch.arange(WORDS) < torch.linspace(WORDS, 10, self.batch).round()[:, None]
        words = (torch.randn(self.batch, TEXT, WORDS) / 2).tanh() * mask[:, None]
        noise = torch.randn(self.batch, plain.NOISE + plain.CONDITION)
        made = torch.rand(self.batch, 3, SIZE, SIZE) * 2 - 1, noise, words[..., 0], words, mask
        return [tensor.to(self.device) for tensor in made]

    def networks(self) -> tuple[plain.Generator, nn.ModuleList, plain.ImageEncoder]:
        torch.manual_seed(0)
        inception = timm.create_model("inception_v3.tv_in1k", features_only=True, out_indices=(3, 4))
        for norm in inception.modules():
            if isinstance(norm, nn.BatchNorm2d):  # statistics that fit the seeded weights, as trained ones would
                norm.momentum = 1.0
                nn.init.ones_(norm.bias)
        with torch.no_grad():
            inception(torch.randn(2, 3, 299, 299))
        generator = plain.Generator(self.generator_width, TEXT)
        initialise_orthogonally(generator)
        discriminators = nn.ModuleList(plain.Discriminator(stage, self.discriminator_width, TEXT) for stage in range(3))
        return generator, discriminators, plain.ImageEncoder(inception, TEXT)


class Plain:
    def __init__(self, case: Case) -> None:
        self.networks = [network.to(case.device) for network in case.networks()]
        self.training = plain.Training(*self.networks)
        self.inputs = case.inputs()

    def step(self, number: int) -> object:
        return self.training.step(*self.inputs)

    def look(self) -> Outcome:
        """One step that moves no weight."""
        gradients: dict[str, list[Tensor]] = {"discriminator": [], "generator": []}
        for name, optimiser in zip(["discriminator"] * 3 + ["generator"], self.training.optimisers, strict=True):

            def keep(name: str = name, weights: list[Tensor] = optimiser.param_groups[0]["params"]) -> None:
                gradients[name] += [weight.grad.cpu().clone() for weight in weights]

            optimiser.step = keep
        losses = self.training.step(*self.inputs)
        for optimiser in self.training.optimisers:
            del optimiser.step
        return losses, gradients


def _as_plain(network: nn.Module, part: str = "data") -> Iterator[tuple[Tensor, bool]]:
    """Each weight or gradient, and whether it is stored turned."""
    for layer in network.modules():
        for weight in layer.parameters(recurse=False):
            yield getattr(weight, part), isinstance(layer, UpConvolution)


def _fill(ours: nn.Module, theirs: Iterator[nn.Parameter]) -> None:
    for (weight, turned), source in zip(_as_plain(ours), theirs, strict=True):
        weight.copy_(UpConvolution.from_plain(source.data) if turned else source.data.view(weight.shape))


class Tuned:
    """What `mirrorlab run --recipe attngan --preset paper` builds, with these inputs in place of a data set."""

    def __init__(self, case: Case, precision: str) -> None:
        changes = {"generator.widths": [case.generator_width] * 3, "discriminator.width": case.discriminator_width}
        changes |= {"precision": precision, "batch": case.batch}
        settings = parse_settings(merged(load_recipe("attngan").values("paper"), {"t2i": nested(changes)}))
        generator, discriminators, encoder = case.networks()
        with patch("timm.create_model", return_value=copy.deepcopy(encoder.inception)):
            backbone = build_backbone(settings.trunk, SIZE)
        probe = backbone.probe()
        own = settings.t2i
        device = torch.device(case.device)
        with patch("torch.nn.init.orthogonal_", lambda weight: weight):  # slow, and about to be overwritten
            ours: dict[str, Any] = {
                "generator": StackedGenerator(own.generator, SIZE, TEXT),
                "discriminator": StackedDiscriminator(own.discriminator, [64, 128, 256], TEXT, probe),
                "damsm": Damsm(probe, TEXT, settings.encoders.gammas).requires_grad_(False),
            }
        _fill(ours["generator"], generator.parameters())
        _fill(ours["discriminator"], discriminators.parameters())
        _fill(ours["damsm"], iter([*encoder.to_regions.parameters(), *encoder.to_whole.parameters()]))
        for network in (*ours.values(), backbone):
            network.to(device, memory_format=memory_format(device))
        real, noise, sentence, words, mask = case.inputs()
        ours["generator"].sample = lambda text: ours["generator"](text, noise)
        networks = Networks(text_encoder=None, backbone=backbone, stream=None, **ours)
        alike = torch.zeros(case.batch, case.batch, dtype=torch.bool, device=device)
        real = laid_out(real)
        batch = Batch(np.arange(case.batch), real, Text(mask.long(), (), mask[:, 0]), alike)
        text = TextFeatures(sentence.contiguous(), words.mT.contiguous(), mask)
        trained = {name: ours[name] for name in ("generator", "discriminator")}
        job = Job(
            components=trained,
            phases=phases(own, "generator", "discriminator"),
            train_step=train_step,
            context_at=lambda _: GanStep(networks, own, batch, text),
            steps_per_epoch=1,
            ema=["generator"],
            validate=dict,
            replayable=True,
        )
        self.trainer = Trainer(job, own, device, (0,))
        self.step = self.trainer.step

    def look(self) -> Outcome:
        context = self.trainer.job.context_at(0)
        losses = {}
        gradients = {}
        for phase in self.trainer.job.phases:
            values = self.trainer.backward(phase, context)
            losses[phase.name] = sum(weight * values[name].item() for name, (weight, _) in phase.terms.items())
            found = _as_plain(self.trainer.live[phase.name], "grad")
            gradients[phase.name] = [
                (UpConvolution.from_plain(grad) if turned else grad).cpu() for grad, turned in found
            ]
        self.trainer.live.zero_grad()
        return losses, gradients


def differences(ours: Outcome, theirs: Outcome) -> dict[str, float]:
    """Relative: of each loss, and of each network's whole gradient."""
    found = {f"{name}_loss": abs(ours[0][name] / loss - 1) for name, loss in theirs[0].items()}
    for name in theirs[1]:
        first, second = (torch.cat([part.flatten() for part in side[1][name]]).double() for side in (ours, theirs))
        found[f"{name}_gradient"] = ((first - second).norm() / second.norm()).item()
    return found
