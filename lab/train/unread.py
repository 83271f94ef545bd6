"""Which settings have no effect in a run, and why."""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

from mirrorlab.caption.captioner import COMMON_LOSSES
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.runs.settings import RunSettings, flattened, loss_tables, why_no_pseudo_pairs, why_not_discriminative
from mirrorlab.shared_encoders.image import BACKBONES
from mirrorlab.shared_encoders.text import TEXT_ENCODERS
from mirrorlab.t2i.base.discriminator import DISCRIMINATORS
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.t2i.losses.base import G_LOSSES
from mirrorlab.train.budgets import SECTIONS
from mirrorlab.train.stages.graph import stage_graph, stages_for
from mirrorlab.training.options import without_effect

Finding = tuple[str, Iterable[str]]
"""A reason, and the settings or whole tables that it holds for."""

_ALSO_OF = {
    "encoders": ("text.encoder", "text.model", "text.vectors", "text.embedding", "text.width", "text.dropout"),
    "t2i": (
        "snapshots",
        "gan_seed",
        "starter",
        "redescriber",
        "mutual",
        "unpaired.pictures",
        "unpaired.captions",
        "unpaired.decoder",
        "unpaired.prior",
    ),
}
"""What a stage reads beside its own table."""


def unread(
    settings: RunSettings, keys: Iterable[str], scenes: bool | None = None, stage: str | None = None
) -> dict[str, str]:
    """Those of the dotted `keys` that have no effect, each with the reason.

    `scenes` says whether the data is the built-in scenes, if that is known; `stage`, that only this is trained.
    """
    findings = [
        *_of_stages(settings, stage),
        *_of_data(scenes),
        *_of_parts(settings),
        *_of_captioner(settings),
        *_of_own_parts(settings),
        *_of_lengths(settings),
        *_of_switches(settings),
        *_of_tables(settings),
    ]
    found: dict[str, str] = {}
    for key in keys:
        for reason, names in findings:
            if any(key == name or key.startswith(f"{name}.") for name in names):
                found.setdefault(key, reason)
    return found


def _within(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


def _of_stages(settings: RunSettings, target: str | None) -> Iterator[Finding]:
    present = {stage.section for stage in stage_graph(settings).values()}
    trained = {stage.section for stage in stages_for(settings, None if target is None else [target])}
    if not settings.scst.enabled:
        yield (
            "scst.enabled is false",
            [f"scst.{name}" for name in type(settings.scst).model_fields if name != "enabled"],
        )
    if not settings.discriminative.enabled:
        fields = type(settings.discriminative).model_fields
        yield "discriminative.enabled is false", [f"discriminative.{name}" for name in fields if name != "enabled"]
    elif reason := why_not_discriminative(settings):
        yield reason, ["discriminative"]
    if reason := why_no_pseudo_pairs(settings):
        yield reason, ["unpaired.matches"]
    if settings.has_pseudo_pairs:
        yield "pseudo-pairs give every image its captions", ["unpaired.prior"]
    for section in sorted({*SECTIONS} - trained):
        name = section.rpartition(".")[2]
        keys = [section, *_ALSO_OF.get(section, ())]
        if settings.has_pseudo_pairs:
            keys = [key for key in keys if not key.startswith("unpaired.")]
        elif settings.discriminates and settings.discriminative.unpaired and section == "t2i":
            keys.remove("unpaired.pictures")
        if section in present:
            yield f"this command does not train the {name} stage, but stores its settings", keys
        elif section == "t2i.prior" and settings.generator.pre_stages and not settings.t2i.prior.enabled:
            fields = type(settings.t2i.prior).model_fields
            yield "t2i.prior.enabled is false", [f"{section}.{name}" for name in fields if name != "enabled"]
        elif section not in ("scst", "discriminative"):
            yield f"this run has no {name} stage", keys


def _of_data(scenes: bool | None) -> Iterator[Finding]:
    if scenes:
        yield "the built-in scenes are not read from files", ["data"]
    elif scenes is not None:
        yield "the run has data of its own", ["scenes"]


def _of_parts(settings: RunSettings) -> Iterator[Finding]:
    gan = settings.t2i
    parts: list[tuple[str, str, Mapping[str, type], str]] = [
        ("text", "text encoder", TEXT_ENCODERS, settings.text.encoder),
        ("trunk", "trunk", BACKBONES, settings.trunk.kind),
        ("caption", "captioner", CAPTIONERS, settings.caption.model),
        ("t2i.generator", "generator", GENERATORS, gan.generator.kind),
        ("t2i.discriminator", "discriminator", DISCRIMINATORS, gan.discriminator.kind),
    ]
    for section, what, known, kind in parts:
        if kind in known:  # a captioning run may name a generator that is not there
            lacks = f"the {kind!r} {what} has no such option"
            for name, reason in without_effect(known[kind], attrgetter(section)(settings), lacks):
                yield reason, [f"{section}.{name}"]
    if not settings.is_adversarial:
        of_decoder = [f"t2i.generator.losses.{name}" for name, loss in G_LOSSES.items() if not loss.from_text]
        others = ["t2i.discriminator", "t2i.generator.optimiser", "t2i.generator.code_dropout", "t2i.augment.crop"]
        yield "the decoder is frozen", [*of_decoder, *others]
    if settings.task == "t2i" and not DISCRIMINATORS[gan.discriminator.kind].learns:
        yield "there is no discriminator", _within("t2i.discriminator", "width reads criterion balance optimiser")


def _of_captioner(settings: RunSettings) -> Iterator[Finding]:
    """The options of all captioners that this one has no use for, by what it declares."""
    model = CAPTIONERS[settings.caption.model]
    named = f"the {settings.caption.model!r} captioner"
    yield f"{named} has no such loss", [f"caption.losses.{name}" for name in {*COMMON_LOSSES} - {*model.common_losses}]
    if not model.decodes:
        yield f"{named} does not search for its captions", _within("caption", "beam length_penalty")
    if not model.learns(settings.caption):
        training = "accumulate steps epochs average optimiser losses captions smoothing region_dropout patience"
        yield f"{named} takes no steps", _within("caption", training)
    if model.always_centre:
        yield f"{named} always sees the central square", ["caption.framing"]


def _of_own_parts(settings: RunSettings) -> Iterator[Finding]:
    for stage in ("encoders", "caption", "t2i"):
        for where, table in loss_tables(stage, settings).values():
            used = {getattr(table, key, None) for key in ("kind", "refiner", "model")}
            used |= {name for name, weight in table.losses.items() if weight}
            for name in table.options.keys() - used:
                yield f"{where} uses no part named {name!r}", [f"{where}.options.{name}"]


def _of_lengths(settings: RunSettings) -> Iterator[Finding]:
    stages = [stage for stage in stage_graph(settings).values() if stage.takes_steps]
    for stage in stages:
        if stage.settings.steps or settings.steps:
            yield "a number of steps is set", _within(stage.section, "epochs share")
            if not (settings.caption.patience and stage.name in ("caption", "scst")):
                yield "a number of steps is set", _within(stage.section, "min_steps")
        elif settings.minutes is None:
            yield "there are no minutes to share", _within(stage.section, "share")
    if all(stage.settings.steps for stage in stages):
        yield "every stage has its own steps", ["steps", "minutes"]


def _of_switches(settings: RunSettings) -> Iterator[Finding]:
    """Options that another one turns on."""
    caption = settings.caption
    gan = settings.t2i
    mutual = settings.mutual
    sharper = settings.discriminative
    takes_labels = CAPTIONERS[caption.model].learns_from_labels
    needs = {
        "report.write=true": (settings.report.write, "report.samples report.judges"),
        "a generator": (settings.task == "t2i", "report.judges sampling"),
        "text.min_count above 1": (settings.text.min_count > 1, "text.min_vocabulary"),
        "trunk.tune=true": (settings.trunk.tune, "caption.trunk_rate"),
        "caption.embedding=vectors": (caption.embedding == "vectors", "caption.vectors"),
        "caption.labelled": (caption.labelled is not None, "caption.labelled_batch caption.labelled_after"),
        "a captioner that completes labels to captions": (not takes_labels, "caption.labelled_after"),
        "caption.sampling_rise above 0": (caption.sampling_rise > 0, "caption.sampling_most"),
        "mutual.captioner=joint": (mutual.joint, "mutual.generated mutual.after mutual.batch mutual.optimiser"),
        "a latent generator": (settings.generator.learns_from_uncaptioned, "unpaired.decoder unpaired.prior"),
        "a generator with a decoder of codes": (settings.generator.takes_starter, "starter"),
        "a generator that can be steered": (settings.generator.steerable, "sampling.captioner_guidance"),
        "sampling.best_of or sampling.captioner_guidance": (settings.sampling.reads_captions, "sampling.captioner"),
        "uncaptioned images": (settings.unpaired.has_images, "unpaired.prior"),
        "discriminative.losses.weighted": (
            bool(sharper.losses.get("weighted")),
            "discriminative.references discriminative.temperature discriminative.image_dropout",
        ),
        "discriminative.losses.policy": (bool(sharper.losses.get("policy")), "discriminative.cider discriminative.kl"),
        "discriminative.losses.policy or straight_through": (sharper.writes, "discriminative.samples"),
        "a GAN that reads the captioner": (settings.gan_reads_captioner, "discriminative.redescribes"),
        "mutual.pictures or the image cycle": (
            bool(mutual.pictures or mutual.cycles.get("image")),
            "mutual.temperature",
        ),
        "t2i.augment.crop above 1": (gan.augment.crop > 1, "t2i.augment.crop_from"),
    }
    for needed, (given, keys) in needs.items():
        if not given:
            yield f"that needs {needed}", keys.split()


def _of_tables(settings: RunSettings) -> Iterator[Finding]:
    values = flattened(settings.model_dump())
    for name, value in values.items():
        for table in (".lazy.", ".until."):
            if table in name and not values.get(name.replace(table, ".losses.")):
                yield "that loss has weight 0", [name]
        if name.endswith(".optimiser.decay") and value == 1:
            yield f"{name} is 1", _within(name.removesuffix(".decay"), "decay_epochs floor")
