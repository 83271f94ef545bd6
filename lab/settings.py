"""All settings of a run, and the one check that refuses impossible combinations."""

from collections.abc import Iterator, Mapping, Set
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from mirrorlab.caption import objectives as caption_objectives
from mirrorlab.caption.captioner import CaptionSettings
from mirrorlab.caption.sat import CAPTIONERS
from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.shared_encoders import damsm
from mirrorlab.shared_encoders.text import TEXT_ENCODERS, TextSettings
from mirrorlab.shared_encoders.trunks import SMALL, SMALL_LEVELS, TrunkSettings
from mirrorlab.t2i.discriminators import DISCRIMINATORS, VERDICTS
from mirrorlab.t2i.kinds import GENERATORS
from mirrorlab.t2i.objectives import DISCRIMINATOR_TERMS, GENERATOR_TERMS
from mirrorlab.t2i.refiners import REFINERS
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.job import weighted
from mirrorlab.training.settings import Settings


class ReportSettings(Settings):
    write: bool = True
    samples: Annotated[int, Field(ge=8)] = 1000  # test pictures scored; a short budget lowers this
    judges: Literal["pretrained", "small"] = "pretrained"  # "small" needs no download


class RunSettings(Settings):
    seed: int = 0
    size: Annotated[int, Field(ge=16, le=1024)] = 256
    minutes: PositiveFloat | None = None  # of the whole job
    steps: PositiveInt | None = None  # of each stage
    scenes: Annotated[int, Field(ge=16)] = 10_000  # training scenes, when no data is given
    tensorboard: bool = False
    data: ReadOptions = ReadOptions()
    text: TextSettings = TextSettings()
    trunk: TrunkSettings = TrunkSettings()
    encoders: damsm.EncoderSettings = damsm.EncoderSettings()
    caption: CaptionSettings = CaptionSettings()
    t2i: GanSettings = GanSettings()
    report: ReportSettings = ReportSettings()


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def _names(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        if isinstance(field.default, BaseModel):
            yield from _names(type(field.default), f"{prefix}{name}.")


def parse_settings(values: Mapping[str, Any]) -> RunSettings:
    try:
        return RunSettings.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            if isinstance(error["input"], Mapping):
                name = next(iter(flattened(error["input"], f"{name}.")), name)
            raise unknown("setting", name, _names(RunSettings)) from None
        raise InputError(f"The setting {name} cannot be {error['input']!r}: {error['msg'].lower()}.") from None


def check_combination(settings: RunSettings) -> None:
    generator, discriminator = settings.t2i.generator, settings.t2i.discriminator
    parts: list[tuple[str, str, Mapping[str, object]]] = [
        ("text.encoder", settings.text.encoder, TEXT_ENCODERS),
        ("caption.model", settings.caption.model, CAPTIONERS),
        ("t2i.generator.kind", generator.kind, GENERATORS),
        ("t2i.generator.refiner", generator.refiner, REFINERS),
        ("t2i.discriminator.kind", discriminator.kind, DISCRIMINATORS),
    ]
    for where, name, known in parts:
        if name not in known:
            raise unknown(where, name, known)
    weighted("encoders.losses", settings.encoders.losses, damsm.TERMS)
    weighted("caption.losses", settings.caption.losses, caption_objectives.TERMS)
    if settings.size & (settings.size - 1):
        raise InputError(f"The setting size must be a power of two, not {settings.size}.")
    levels = SMALL_LEVELS if settings.trunk.name == SMALL else len(settings.trunk.levels)
    if not all(-levels <= level < levels for level in settings.trunk.regions):
        raise InputError(f"The trunk gives {levels} maps, so trunk.regions must lie between 0 and {levels - 1}.")
    pleasing = weighted("t2i.generator.losses", generator.losses, GENERATOR_TERMS).keys()
    _check_generator(settings, pleasing)
    _check_verdicts(
        settings, pleasing, weighted("t2i.discriminator.losses", discriminator.losses, DISCRIMINATOR_TERMS).keys()
    )


def _check_generator(settings: RunSettings, pleasing: Set[str]) -> None:
    generator, kind = settings.t2i.generator, GENERATORS[settings.t2i.generator.kind]
    sizes = (kind.sketcher or kind.main).sizes(generator, settings.size)
    if sizes[0] < 8:
        raise InputError(
            f"A generator that ends at {settings.size} px would start below 8 px. "
            "Give t2i.generator.widths fewer entries, lower t2i.generator.enlarge, or raise size."
        )
    if "colour" in pleasing and len(sizes) < 2:
        raise InputError("The colour loss compares stages that train together, and this generator has only one.")
    if not kind.main.conditions and ("kl" in pleasing or settings.t2i.discriminator.reads == "condition"):
        raise InputError(
            f"The {generator.kind!r} generator has no conditioning augmentation. "
            "Set t2i.generator.losses.kl=0 and t2i.discriminator.reads=sentence."
        )


def _check_verdicts(settings: RunSettings, pleasing: Set[str], judging: Set[str]) -> None:
    kind = settings.t2i.discriminator.kind
    for name in VERDICTS:
        if (name in pleasing or name in judging) and name not in DISCRIMINATORS[kind].verdicts:
            able = next(other for other, its in DISCRIMINATORS.items() if name in its.verdicts)
            raise InputError(
                f"The {kind!r} discriminator gives no {name} verdict. "
                f"Set t2i.discriminator.kind={able}, or both weights of that loss to 0."
            )
        if name in pleasing and name not in judging:
            raise InputError(
                f"The generator's {name} loss would follow a verdict that is never trained. "
                f"Raise t2i.discriminator.losses.{name}, or set t2i.generator.losses.{name}=0."
            )
