"""Refuses a generator, a discriminator and losses that cannot work together."""

from collections.abc import Mapping, Set

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.t2i.attention import OWN_PARTS, refiner_named
from mirrorlab.t2i.conditional.losses import JUDGED, OWN
from mirrorlab.t2i.discriminators.kinds import DISCRIMINATORS
from mirrorlab.t2i.generators.stacked import stage_sides
from mirrorlab.t2i.kinds import GENERATORS
from mirrorlab.t2i.losses.terms import DISCRIMINATOR_TERMS, GENERATOR_TERMS
from mirrorlab.t2i.settings import DiscriminatorSettings, GanSettings, GeneratorSettings
from mirrorlab.training.job import Term, weighted

VERDICTS = sorted({term for kind in DISCRIMINATORS.values() for term in kind.serves})
"""The terms that need a head to serve them."""
TRAINED_BY = {"interpolation": "conditional", "picture_contrast": None, "siamese": None}
"""The discriminator's term behind a generator's, where that is not the one of the same name."""
WORD_TERMS = ("words", "word_contrast", "damsm")


def _terms(where: str, settings: GeneratorSettings | DiscriminatorSettings, known: Mapping[str, Term]) -> Set[str]:
    for table, names in {"losses": settings.losses.keys(), "lazy": settings.lazy.keys()}.items():
        for name in sorted(names - known.keys()):
            raise InputError(f"{unknown(f'loss term in {where}.{table}:', name, known)} {OWN_PARTS}")
    terms = weighted(f"{where}.losses", settings.losses, known).keys()
    if all(settings.lazy.get(name, 1) > 1 for name in terms):
        raise InputError(f"Every term is in {where}.lazy, so most steps would teach that network nothing.")
    return terms


def check_gan(settings: GanSettings, size: int) -> None:
    generator = settings.generator
    discriminator = settings.discriminator
    if generator.kind not in GENERATORS:
        raise unknown("t2i.generator.kind", generator.kind, GENERATORS)
    if discriminator.kind not in DISCRIMINATORS:
        raise unknown("t2i.discriminator.kind", discriminator.kind, DISCRIMINATORS)
    refiner_named(generator.refiner)
    pleasing = _terms("t2i.generator", generator, GENERATOR_TERMS)
    judging = _terms("t2i.discriminator", discriminator, DISCRIMINATOR_TERMS)
    _check_generator(settings, size, pleasing)
    _check_verdicts(settings, pleasing, judging)
    _check_needs(settings, size, pleasing | judging)
    _check_given(settings, size, pleasing, judging)


def word_reader(settings: GanSettings) -> str | None:
    """The first part that needs a vector for each word, if there is one."""
    generator = settings.generator
    if GENERATORS[generator.kind].main.reads_words(generator):
        return "the generator's attention"
    return next((f"the {name} loss" for name in WORD_TERMS if settings.uses(name)), None)


def _check_generator(settings: GanSettings, size: int, pleasing: Set[str]) -> None:
    generator = settings.generator
    kind = GENERATORS[settings.generator.kind]
    sizes = (kind.sketcher or kind.main).sizes(generator, size)
    if sizes[0] < 8 or (generator.kind == "stacked" and stage_sides(generator, size)[0] < 8):
        raise InputError(
            f"A generator that ends at {size} px would start below 8 px. "
            "Give t2i.generator.widths fewer entries, lower t2i.generator.enlarge, or raise size."
        )
    if "colour" in pleasing and len(sizes) < 2:
        raise InputError("The colour loss compares stages that train together, and this generator has only one.")
    if "kl" in pleasing and not (kind.main.conditions and generator.augmented):
        raise InputError("This generator has no conditioning augmentation. Set t2i.generator.losses.kl=0.")
    if not kind.main.conditions and settings.discriminator.reads == "condition":
        raise InputError(f"The {generator.kind!r} generator makes no condition. Set t2i.discriminator.reads=sentence.")
    if generator.word_cues and generator.kind != "stacked":
        raise InputError("Only the 'stacked' generator takes word cues. Set t2i.generator.word_cues=false.")


def _check_verdicts(settings: GanSettings, pleasing: Set[str], judging: Set[str]) -> None:
    kind = settings.discriminator.kind
    for name in VERDICTS:
        if (name in pleasing or name in judging) and name not in DISCRIMINATORS[kind].serves:
            able = next(other for other, its in DISCRIMINATORS.items() if name in its.serves)
            raise InputError(
                f"The {kind!r} discriminator gives no {name} verdict. "
                f"Set t2i.discriminator.kind={able}, or the weights of that loss to 0."
            )
        if name in pleasing and (teacher := TRAINED_BY.get(name, name)) and teacher not in judging:
            raise InputError(
                f"The generator's {name} loss would follow a verdict that is never trained. "
                f"Raise t2i.discriminator.losses.{teacher}, or set t2i.generator.losses.{name}=0."
            )


def _check_needs(settings: GanSettings, size: int, terms: Set[str]) -> None:
    discriminator = settings.discriminator
    kind = GENERATORS[settings.generator.kind]
    if "class" in terms and not discriminator.classes:
        raise InputError("The class loss needs t2i.discriminator.classes: at least as many as the data has.")
    if "siamese" in terms and (
        settings.batch % 2 or settings.batch < 4 or (kind.sketcher and settings.sketch.batch % 2)
    ):
        raise InputError("The siamese loss takes each image twice, so the batch must be even, and at least 4.")
    if terms & {"words", "word_contrast"} and discriminator.reads == "condition":
        raise InputError("A discriminator that reads words needs t2i.discriminator.reads=sentence.")
    if discriminator.kind == "nested" and (kind.sketcher or kind.main).sizes(settings.generator, size)[-1] < 16:
        raise InputError("The 'nested' discriminator needs images of at least 16 px.")


def _check_given(settings: GanSettings, size: int, pleasing: Set[str], judging: Set[str]) -> None:
    generator = settings.generator
    main = GENERATORS[settings.generator.kind].main
    lacking = {*(() if main.judge else JUDGED), *OWN} - {*main.own_losses}
    lacking |= {"interpolation", "words", "siamese"} if main.needs else set()
    for name in sorted((pleasing | judging) & lacking):
        raise InputError(f"The {generator.kind!r} generator cannot have the {name} loss. Set its weights to 0.")
    for name in sorted((pleasing - judging) & {*JUDGED}):
        raise InputError(f"The generator's {name} loss needs t2i.discriminator.losses.{name} above 0.")
    if main.needs is None:
        return
    if size >> (len(generator.widths) - 1) < 8:
        raise InputError(f"A generator that ends at {size} px would start below 8 px. Give its widths fewer entries.")
    if NEEDS[main.needs].spatial and (settings.augment.flip or settings.augment.crop > 1):
        raise InputError(
            f"Mirrored or cropped images would contradict {NEEDS[main.needs].what}. "
            "Set t2i.augment.flip=false and t2i.augment.crop=1."
        )
    if main.needs == "story" and settings.batch % generator.frames:
        raise InputError(f"A batch holds whole stories, so t2i.batch must be a multiple of {generator.frames} frames.")
    if main.needs in ("captions", "story") and settings.discriminator.reads == "condition":
        raise InputError(
            f"The {generator.kind!r} generator has several conditions. Set t2i.discriminator.reads=sentence."
        )
    if main.needs == "picture" and judging & {"conditional", "contrastive", "word_contrast"}:
        raise InputError("An edit's text does not describe the real image, so the discriminator must not read it.")
