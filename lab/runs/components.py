"""A run's named networks. Each is built once, when first asked for, so generating never loads the backbone."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal, Protocol, cast, overload

import torch
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.captioner import Captioner, CaptionerSpec
from mirrorlab.caption.checks import reads_text_encoder
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.caption.object_names import object_names
from mirrorlab.common.errors import InputError, log, some
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.runs import snapshots
from mirrorlab.runs.exported import LOCAL
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import SHIPPED, STARTER
from mirrorlab.runs.migrate import current_hash
from mirrorlab.runs.settings import ADVERSARIAL_STAGES, RunSettings, losses_with_options, needs_encoders
from mirrorlab.runs.snapshots import Snapshot
from mirrorlab.shared_encoders.damsm import ClipSimilarity, Damsm
from mirrorlab.shared_encoders.hub import WeightsUnavailable
from mirrorlab.shared_encoders.image import Backbone, build_backbone
from mirrorlab.shared_encoders.pretrained import VALUES, Pretrained, pretrained_parts
from mirrorlab.shared_encoders.text import TEXT_ENCODERS, TextEncoder
from mirrorlab.shared_encoders.text.decoder import TextDecoder
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS, Discriminator
from mirrorlab.t2i.base.generator import GENERATORS, Generator
from mirrorlab.t2i.base.stages import PreStage
from mirrorlab.training.checkpoints import digest
from mirrorlab.training.devices import memory_format
from mirrorlab.training.options import options_for, with_options
from mirrorlab.training.randomness import seeded

SCST_CAPTIONER: Final = "scst_captioner"
DISCRIMINATIVE_CAPTIONER: Final = "discriminative_captioner"
JOINT_CAPTIONER: Final = "joint_captioner"
CAPTIONER_NAMES: Final = ("captioner", SCST_CAPTIONER, DISCRIMINATIVE_CAPTIONER, JOINT_CAPTIONER)
"""Each trains on from the one before. The last that a run holds serves as its captioner."""
Part = Callable[[str], Any]
Builder = Callable[[RunSettings, Vocabulary, Part], nn.Module]


def captioners_of(settings: RunSettings) -> list[str]:
    wanted = True, settings.scst.enabled, settings.discriminates, settings.mutual.joint
    return [name for name, has in zip(CAPTIONER_NAMES, wanted, strict=True) if has]


def captioner_for_gan(settings: RunSettings) -> str:
    """The one that the GAN's stage starts with, whether or not a later one has been trained since."""
    later = {JOINT_CAPTIONER} if settings.gan_follows_discriminative else {JOINT_CAPTIONER, DISCRIMINATIVE_CAPTIONER}
    return [name for name in captioners_of(settings) if name not in later][-1]


def _damsm(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> Damsm:
    if settings.uses_clip:
        return ClipSimilarity(settings.encoders.gammas)
    return Damsm(part("trunk").probe(), settings.text.width, settings.encoders.gammas)


def _captioner(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    backbone = part("trunk")
    shared = reads_text_encoder(settings.caption)
    embedding = part("text_encoder").embedding if shared else None
    spec = CaptionerSpec(
        backbone.probe(), vocabulary, embedding, settings.text.width * shared, object_names(backbone.kinds)
    )
    own = settings.caption
    captioner = CAPTIONERS[own.model]
    return captioner(own, spec, **options_for(captioner.takes_options(), own.model, own.options, "caption"))


def _guided_captioner(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    captioner = _captioner(settings, vocabulary, part)
    assert isinstance(captioner, AutoregressiveCaptioner)
    captioner.guidance = settings.discriminative.guidance
    return captioner


def _construct(generator: type[Generator], settings: RunSettings, part: Part) -> Generator:
    own = settings.t2i.generator
    construct = with_options(generator, own.kind, own.options, "t2i.generator")
    return construct(own, settings.size, settings.text.width, *map(part, generator.takes))


def _generator(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> Generator:
    return _construct(settings.generator, settings, part)


def _of_pre_stage(stage: PreStage, settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    return stage.build(settings.t2i, vocabulary, part, settings.text.width)


def _sketcher(settings: RunSettings, vocabulary: Vocabulary, part: Part) -> Generator:
    sketch_generator = settings.generator.sketch_generator
    assert sketch_generator is not None
    return _construct(sketch_generator, settings, part)


def _discriminator(against: str, settings: RunSettings, vocabulary: Vocabulary, part: Part) -> Discriminator:
    own = settings.t2i.discriminator
    generator: Generator = part(against)
    sizes = generator.sizes(settings.t2i.generator, settings.size)
    text = settings.t2i.generator.condition if own.reads == "condition" else settings.text.width
    construct = with_options(DISCRIMINATORS[own.kind], own.kind, own.options, "t2i.discriminator")
    discriminator = construct(own, sizes, text, part("trunk").probe())
    if generator.extra_discriminator:
        discriminator.judge = generator.extra_discriminator(settings.t2i, settings.size, settings.text.width)
    return discriminator


def _loss_classes(stage: str, settings: RunSettings) -> dict[tuple[str, str], Any]:
    return {key: loss for key, loss in losses_with_options(stage, settings).items() if isinstance(loss.func, type)}


def learned_losses_of(stage: str, settings: RunSettings) -> tuple[str, ...]:
    """The component that holds the stage's losses with weights of their own, if it has any."""
    return (f"{stage}_losses",) if _loss_classes(stage, settings) else ()


def _learned_losses(stage: str, settings: RunSettings, vocabulary: Vocabulary, part: Part) -> nn.Module:
    by_network: dict[str, nn.ModuleDict] = {}
    for (network, name), loss in _loss_classes(stage, settings).items():
        by_network.setdefault(network, nn.ModuleDict())[name] = loss(part("trunk").probe(), settings.text.width)
    return nn.ModuleDict(by_network)


BUILDERS: dict[str, Builder] = {
    "text_encoder": lambda s, vocabulary, part: TEXT_ENCODERS[s.text.encoder](s.text, vocabulary),
    "text_decoder": lambda s, vocabulary, part: TextDecoder(len(vocabulary), s.text.width),
    "trunk": lambda s, vocabulary, part: build_backbone(s.trunk, s.size),
    "damsm": _damsm,
    **dict.fromkeys(CAPTIONER_NAMES, _captioner),
    DISCRIMINATIVE_CAPTIONER: _guided_captioner,
    **{stage.component: partial(_of_pre_stage, stage) for one in GENERATORS.values() for stage in one.pre_stages},
    "sketcher": _sketcher,
    "sketch_discriminator": partial(_discriminator, "sketcher"),
    "generator": _generator,
    "discriminator": partial(_discriminator, "generator"),
    **{f"{stage}_losses": partial(_learned_losses, stage) for stage in ("encoders", "caption", *ADVERSARIAL_STAGES)},
}
INITIAL = "initial"
"""The folder of a fine-tuned run that holds the weights it started from."""


def _pretrained_source(component: str, settings: RunSettings) -> str:
    """The Hub name or path from which the component would load a pretrained network."""
    if component in CAPTIONER_NAMES:
        return settings.caption.pretrained
    return {"trunk": settings.trunk.source, "text_encoder": settings.text.model}.get(component, "")


class ByName(Protocol):
    """Gives the component of that name, with its own type."""

    @overload
    def __call__(self, name: Literal["text_encoder"]) -> TextEncoder: ...
    @overload
    def __call__(self, name: Literal["trunk"]) -> Backbone: ...
    @overload
    def __call__(self, name: Literal["damsm"]) -> Damsm: ...
    @overload
    def __call__(self, name: Literal["captioner"]) -> Captioner: ...
    @overload
    def __call__(self, name: Literal["generator", "sketcher"]) -> Generator: ...
    @overload
    def __call__(self, name: Literal["discriminator", "sketch_discriminator"]) -> Discriminator: ...
    @overload
    def __call__(self, name: str) -> Any: ...  # a name that is only known at run time


class Components:
    def __init__(self, run: Run, device: torch.device, snapshot: Snapshot | None = None) -> None:
        self.run = run
        self.snapshot = snapshot or snapshots.exported(run)  # which generator it serves
        self.device = device
        self._built: dict[str, nn.Module] = {}
        self._frozen: set[str] = set()
        self._snapshot_digest: str | None = None  # taken on loading, since a run that trains on deletes snapshots
        self._partial: dict[str, dict[str, Tensor]] = {}  # initial weights, of which only some are an earlier run's

    @property
    def built(self) -> ByName:
        """As it stands. Initial weights depend on the seed and the name alone, and are the same on every device."""
        return cast(ByName, self._build)

    @property
    def to_train(self) -> ByName:
        """With the weights that training starts from."""
        return cast(ByName, self._load_initial)

    @property
    def trained(self) -> ByName:
        """With the run's stored weights, frozen."""
        return cast(ByName, self._load_trained)

    def loaded(self) -> dict[str, nn.Module]:
        """The trained components that are in memory, as they stand."""
        return {name: self._built[name] for name in self._frozen}

    def changed(self) -> list[str]:
        """The trained components whose weights in memory differ from the stored ones."""
        changed = []
        for name, network in sorted(self.loaded().items()):
            of_snapshot = self._snapshot_digest if name == "generator" else None
            if digest(network.state_dict()) != (of_snapshot or digest(self.run.load_weights(name))):
                changed.append(name)
        return changed

    def _build(self, name: str) -> nn.Module:
        if name not in self._built:
            component = self._fresh(name)
            for network in pretrained_parts(component):
                self._check_hash(network)
            self._built[name] = component.to(self.device, memory_format=memory_format(self.device))  # type: ignore[call-overload]
        return self._built[name]

    def _fresh(self, name: str) -> nn.Module:
        try:
            with seeded(torch.device("cpu"), self.run.settings.seed_for(name), "weights", name):
                return BUILDERS[name](self.run.located_settings, self.run.vocabulary, self.built)
        except InputError as error:
            source = _pretrained_source(name, self.run.settings)
            if not source.startswith(LOCAL) or Path(source).exists():
                raise
            raise WeightsUnavailable(
                f"{self.run.name} needs the pretrained network {source}, a local file or folder that it names and does "
                f"not hold. Put a copy named {Path(source).name} into the current folder, or beside an exported file."
            ) from error

    def _check_hash(self, network: Pretrained) -> None:
        hashes = self.run.index.pretrained
        stored = hashes[network.name] = current_hash(hashes.get(network.name, network.sha256), network, self.run.name)
        network.as_loaded = {}
        if stored != network.sha256 and stored.startswith(VALUES):
            raise InputError(f"The weights of {network.name!r} here are not those that {self.run.name} was trained on.")

    def _load_initial(self, name: str) -> nn.Module:
        component = self.built(name)
        if not self.run.weights_path(name, INITIAL).is_file():
            return component
        if name not in self._partial:
            weights = self.run.load_weights(name, INITIAL)
            try:
                component.load_state_dict(grown(weights, component.state_dict(), len(self.run.vocabulary)))
                return component
            except RuntimeError:
                self._partial[name] = self._layers_that_fit(name, weights)
        component.load_state_dict(self._partial[name])
        return component

    def starts_whole(self, name: str) -> bool:
        """Whether all of its initial weights are an earlier run's."""
        self.to_train(name)
        return self.run.weights_path(name, INITIAL).is_file() and name not in self._partial

    def _layers_that_fit(self, name: str, earlier: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For a run of another size or recipe than the earlier one."""
        fresh = self._fresh(name).state_dict()
        taken = layers_that_fit(fresh, grown(earlier, fresh, len(self.run.vocabulary)))
        new_layers = list(dict.fromkeys(_layer_of(key) for key in fresh if key not in taken))
        anew = f"; these layers start anew: {some(new_layers, 6)}" if new_layers else ""
        log.warning("The %s takes %d of its %d tensors from the earlier run%s.", name, len(taken), len(fresh), anew)
        return fresh | taken

    def _load_trained(self, name: str) -> nn.Module:
        return self._load_stored(self.served_captioner() if name == "captioner" else name)

    def served_captioner(self) -> str:
        return next(filter(self.run.holds, reversed(captioners_of(self.run.settings))), "captioner")

    def gan_captioner(self) -> Captioner:
        return cast(Captioner, self._load_stored(captioner_for_gan(self.run.settings)))

    def _load_stored(self, name: str) -> nn.Module:
        if name not in self._frozen:
            if name == "generator" and self.run.settings.task == "caption":
                raise InputError(f"{self.run.name} was made by a captioning recipe, so it has no generator.")
            if (
                name in ("text_encoder", "damsm")
                and self.run.settings.task == "caption"
                and not needs_encoders(self.run.settings)
            ):
                raise InputError(
                    f"The captioner of {self.run.name} reads its backbone alone, so it has no shared encoders."
                )
            if not self.run.holds(name):
                if self.run.path == SHIPPED / STARTER:
                    raise InputError(f"{STARTER} reads and writes no captions. New runs start their decoder from it.")
                how = f"DATA --start-from {self.run.name}" if self.run.index.opened_from else f"--out {self.run.name}"
                raise InputError(
                    f"{self.run.name} has no trained {name.replace('_', ' ')} yet. "
                    f"`mirrorlab run {how}` trains what it lacks."
                )
            if name.endswith("captioner") and reads_text_encoder(self.run.settings.caption):
                self.trained("text_encoder")  # it reads that encoder's word embeddings
            if name == "generator":
                for taken in self.run.settings.generator.takes:
                    self.trained(taken)
            if name == "generator" and self.snapshot:
                weights = self.snapshot.load(self.run)
                self._snapshot_digest = digest(weights)
            else:
                weights = self.run.load_weights(name)
            self._fill(name, weights)
            self.built(name).eval().requires_grad_(False)
            self._frozen.add(name)
        return self._built[name]

    def _fill(self, name: str, weights: Mapping[str, Tensor]) -> None:
        try:
            self.built(name).load_state_dict(weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise InputError(f"The stored {name} does not fit the settings of {self.run.name}: {cause}") from None


def layers_that_fit(own: Mapping[str, Tensor], offered: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Of the `offered` weights, those of each layer that they fit whole: by the names and shapes of its `own`."""
    misfits = {_layer_of(key) for key in own if key not in offered or offered[key].shape != own[key].shape}
    return {key: offered[key] for key in own if _layer_of(key) not in misfits}


def _layer_of(key: str) -> str:
    """Spectral normalisation keeps a layer's weight some levels below it."""
    return key.partition(".parametrizations.")[0] if ".parametrizations." in key else key.rpartition(".")[0] or key


def grown(old: Mapping[str, Tensor], fresh: Mapping[str, Tensor], words: int) -> dict[str, Tensor]:
    """`old`, with fresh rows appended wherever a larger vocabulary of so many `words` has made a table longer."""
    weights = dict(old)
    for name in old.keys() & fresh.keys():
        if old[name].ndim and fresh[name].shape == (words, *old[name].shape[1:]):
            weights[name] = torch.cat([old[name], fresh[name][len(old[name]) :].cpu()])
    return weights
