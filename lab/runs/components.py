"""A run's named networks. Each is built once, when first asked for, so generating never loads the backbone."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mirrorlab.caption.captioner import Given
from mirrorlab.caption.checks import reads_text_encoder
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.eval.images.metrics.soa import word_lists
from mirrorlab.runs.folder import Run
from mirrorlab.settings import RunSettings
from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image.backbones import build_backbone
from mirrorlab.shared_encoders.pretrained import VALUES, Pretrained, pretrained_parts
from mirrorlab.shared_encoders.text import TEXT_ENCODERS
from mirrorlab.t2i.conditional.planner import Planner
from mirrorlab.t2i.discriminators.kinds import DISCRIMINATORS
from mirrorlab.t2i.kinds import GENERATORS
from mirrorlab.training.devices import memory_format
from mirrorlab.training.randomness import seeded

SCST_CAPTIONER = "scst_captioner"
"""Where a run holds this, it serves as the captioner."""
JOINT_CAPTIONER = "joint_captioner"
"""The captioner as it trained on beside the generator. It serves before either of the others."""
Part = Callable[[str], Any]
Builder = Callable[[RunSettings, Vocabulary, Part], nn.Module]


def _captioner(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    backbone = part("trunk")
    shared = reads_text_encoder(settings.caption)
    kinds = [list(dict.fromkeys([kind, *word_lists().get(kind, ())])) for kind in map(str.lower, backbone.kinds)]
    embedding = part("text_encoder").embedding if shared else None
    given = Given(backbone.probe(), vocabulary, embedding, settings.text.width * shared, kinds)
    return CAPTIONERS[settings.caption.model](settings.caption, given)


def _generator(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    kind = GENERATORS[settings.t2i.generator.kind]
    further = [part("sketcher")] if kind.sketcher else [part("trunk").probe()] if settings.needs == "picture" else []
    return kind.main(settings.t2i.generator, settings.size, settings.text.width, *further)


def _sketcher(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    return GENERATORS[settings.t2i.generator.kind].sketcher(settings.t2i.generator, settings.size, settings.text.width)


def _discriminator(generator: str, settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    own = settings.t2i.discriminator
    sizes = part(generator).sizes(settings.t2i.generator, settings.size)
    text = settings.t2i.generator.condition if own.reads == "condition" else settings.text.width
    discriminator = DISCRIMINATORS[own.kind].build(own, sizes, text, part("trunk").probe())
    if judge := part(generator).judge:
        discriminator.judge = judge(settings.t2i, settings.size, settings.text.width)
    return discriminator


BUILDERS: dict[str, Builder] = {
    "text_encoder": lambda s, vocabulary, part: TEXT_ENCODERS[s.text.encoder](s.text, vocabulary),
    "trunk": lambda s, vocabulary, part: build_backbone(s.trunk, s.size),
    "damsm": lambda s, vocabulary, part: Damsm(part("trunk").probe(), s.text.width, s.encoders.gammas),
    "captioner": _captioner,
    SCST_CAPTIONER: _captioner,
    JOINT_CAPTIONER: _captioner,
    "planner": lambda s, vocabulary, part: Planner(vocabulary, s.text.width, s.t2i.layout.width),
    "sketcher": _sketcher,
    "sketch_discriminator": partial(_discriminator, "sketcher"),
    "generator": _generator,
    "discriminator": partial(_discriminator, "generator"),
}
INITIAL = "initial"
"""The folder of a fine-tuned run that holds the weights it started from."""


class Components:
    def __init__(self, run: Run, device: torch.device) -> None:
        self.run = run
        self.device = device
        self._built: dict[str, nn.Module] = {}
        self._frozen: set[str] = set()

    def built(self, name: str) -> Any:
        """Initial weights depend on the seed and the name alone, and are the same on every device."""
        if name not in self._built:
            with seeded(torch.device("cpu"), self.run.settings.seed_for(name), "weights", name):
                component = BUILDERS[name](self.run.located_settings, self.run.vocabulary, self.built)
            for network in pretrained_parts(component):
                self._check_hash(network)
            self._built[name] = component.to(self.device, memory_format=memory_format(self.device))  # type: ignore[call-overload]
        return self._built[name]

    def _check_hash(self, network: Pretrained) -> None:
        """A hash from version 0.1 covers the tensors' names too. Once it matches, one of the values replaces it."""
        hashes = self.run.index.pretrained
        stored = hashes.get(network.name, network.sha256)
        if stored in (network.sha256, network.sha256_with_names):
            hashes[network.name] = network.sha256
        elif stored.startswith(VALUES):
            raise InputError(f"The weights of {network.name!r} here are not those that {self.run.path} was trained on.")
        else:
            log.warning(
                "%s cannot confirm that %r has the weights that it was trained on: either they differ, or an upgrade "
                "of transformers or timm has only renamed them, which does no harm.",
                *(self.run.path, network.name),
            )

    def to_train(self, name: str) -> Any:
        component = self.built(name)
        if self.run.weights_path(name, INITIAL).is_file():
            self._fill(name, grown(self.run.load_weights(name, INITIAL), component.state_dict()))
        return component

    def trained(self, name: str) -> Any:
        """With the run's stored weights, frozen."""
        if name == "captioner" and self.run.settings.mutual.joint and self.run.holds(JOINT_CAPTIONER):
            name = JOINT_CAPTIONER
        if name == "captioner" and self.run.settings.scst.enabled and self.run.holds(SCST_CAPTIONER):
            name = SCST_CAPTIONER
        if name not in self._frozen:
            if name == "generator" and self.run.settings.task == "caption":
                raise InputError(f"{self.run.path} was made by a captioning recipe, so it has no generator.")
            if not self.run.holds(name):
                raise InputError(
                    f"{self.run.path} has no trained {name.replace('_', ' ')} yet. "
                    f"`mirrorlab run --out {self.run.path}` trains what it lacks."
                )
            if name.endswith("captioner") and reads_text_encoder(self.run.settings.caption):
                self.trained("text_encoder")  # it reads that encoder's word embeddings
            if name == "generator" and GENERATORS[self.run.settings.t2i.generator.kind].sketcher:
                self.trained("sketcher")
            self._fill(name, self.run.load_weights(name))
            self.built(name).eval().requires_grad_(False)
            self._frozen.add(name)
        return self._built[name]

    def _fill(self, name: str, weights: Mapping[str, Tensor]) -> None:
        try:
            self.built(name).load_state_dict(weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise InputError(f"The stored {name} does not fit the settings of {self.run.path}: {cause}") from None


def grown(old: Mapping[str, Tensor], fresh: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`old`, with fresh rows appended wherever a larger vocabulary has made a table longer."""
    weights = dict(old)
    for name in old.keys() & fresh.keys():
        if old[name].ndim and old[name].shape[1:] == fresh[name].shape[1:]:
            weights[name] = torch.cat([old[name], fresh[name][len(old[name]) :].cpu()])
    return weights
