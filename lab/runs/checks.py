"""The one check that refuses impossible combinations of a run's settings."""

from mirrorlab.caption import discriminative
from mirrorlab.caption.checks import check_captioner
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.errors import InputError, unknown
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.runs.settings import (
    RunSettings,
    learns_from_uncaptioned,
    learns_from_unpaired_captions,
    losses_with_options,
    needs_encoders,
    refuse_as_redescriber,
)
from mirrorlab.shared_encoders import damsm
from mirrorlab.shared_encoders.text import TEXT_ENCODERS, check_text
from mirrorlab.t2i.checks import check_gan, word_reader
from mirrorlab.training.job import weighted

CYCLES = ("image", "text")


def _check_backbone(settings: RunSettings) -> None:
    trunk = settings.trunk
    shared = settings.task == "t2i" or needs_encoders(settings)
    trunk.backbone.check(trunk)
    way_out = 'It needs a captioning recipe, with caption.embedding other than "shared" and caption.losses.sentence=0.'
    if shared and trunk.tune:
        raise InputError(f"A backbone that the shared encoders also read cannot be tuned with the captioner. {way_out}")
    if shared and not trunk.backbone.gives_grid:
        raise InputError(f"The backbone {trunk.name!r} gives no grid of features for the shared encoders. {way_out}")
    if (kind := settings.generator.needs_backbone) and trunk.kind != kind:
        generator = settings.t2i.generator.kind
        raise InputError(f"The {generator!r} generator needs a backbone named {kind}:MODEL, and not {trunk.name!r}.")
    if settings.uses_clip and trunk.source != settings.text.model:
        raise InputError(
            f"The two towers must be of one model, but text.model is {settings.text.model} and trunk.name is "
            f"{trunk.name}. Set both."
        )


def _check_language_free(settings: RunSettings) -> None:
    reads_captions = {
        "re-description": settings.redescribes,
        "the discriminative stage": settings.discriminative.enabled,
        "SCST": settings.scst.enabled,
        "the mutual settings": settings.mutual.active,
        "losses on words or classes": word_reader(settings.t2i) or settings.t2i.uses("class"),
    }
    if settings.language_free and (reader := next(filter(reads_captions.get, reads_captions), None)):
        raise InputError(f"A language-free run reads no captions and has no captioner, so it cannot have {reader}.")


def _check_discriminative(settings: RunSettings) -> None:
    own = settings.discriminative
    weighted("discriminative.losses", own.losses, discriminative.TERMS)
    if not settings.discriminates:
        return
    if own.through == "prior" and not settings.generator.has_likelihood:
        raise InputError("discriminative.through=prior needs a latent generator, such as the default recipe's.")
    if own.through == "generator" and (settings.task == "caption" or settings.needs):
        raise InputError("discriminative.through=generator needs a generator that reads a caption alone.")
    if own.through != "damsm" and settings.gan_follows_discriminative:
        raise InputError(
            f"With discriminative.through={own.through} the captioner learns after the GAN, so it can neither "
            "re-describe for that nor train jointly with it. Set discriminative.through=damsm."
        )
    if own.losses.get("straight_through") and not TEXT_ENCODERS[settings.text.encoder].reads_embeddings:
        raise InputError(
            "The straight_through loss passes a gradient to word embeddings. Set text.encoder=bilstm or subword."
        )
    if own.guidance > 1 and not own.sees_blanks:
        raise InputError(
            "Guidance compares with a blank image, which only the weighted loss shows, with image_dropout above 0. "
            "Set discriminative.guidance=1."
        )
    if own.unpaired and not (own.writes and settings.unpaired.has_images):
        raise InputError(
            "discriminative.unpaired needs uncaptioned images (unpaired.pictures, or a lower unpaired.kept), and a "
            "loss that needs no captions (discriminative.losses.policy or straight_through)."
        )


def _check_sampling(settings: RunSettings) -> None:
    if settings.task == "t2i" and settings.sampling.reads_captions and not settings.sampling.captioner:
        refuse_as_redescriber(settings)


def _check_mutual(settings: RunSettings) -> None:
    mutual = settings.mutual
    unpaired = settings.unpaired
    for kind, learns in (("pictures", learns_from_uncaptioned), ("captions", learns_from_unpaired_captions)):
        if getattr(mutual, kind) and unpaired.kept == 1 and getattr(unpaired, kind) is None:
            raise InputError(f"mutual.{kind} needs unpaired {kind}. Set unpaired.{kind}, or lower unpaired.kept.")
        if getattr(unpaired, kind) is not None and not learns(settings):
            raise InputError(f"Nothing would learn from unpaired.{kind}. Set mutual.{kind}, such as to 0.5.")
    if mutual.captions and not mutual.joint:
        raise InputError("Pictureless captions teach the captioner, which is frozen. Set mutual.captioner=joint.")
    if mutual.active and settings.task == "caption":
        raise InputError("The mutual settings need a generator, and a captioning recipe has none.")
    if mutual.joint and not CAPTIONERS[settings.caption.model].autoregressive:
        raise InputError(f"The {settings.caption.model!r} captioner cannot be trained jointly with a generator.")
    if mutual.joint and settings.redescriber is not None:
        raise InputError("Another run's re-describer stays frozen. Drop either redescriber or mutual.captioner=joint.")
    if mutual.pictures and (term := next(filter(settings.t2i.uses, ("class", "siamese")), None)):
        raise InputError(f"The {term} loss needs real pairs, so mutual.pictures must be 0.")
    paired_only = ("class", "siamese", "words", "word_contrast")
    if (settings.decodes_unpaired or settings.has_pseudo_pairs) and (
        term := next(filter(settings.t2i.uses, paired_only), None)
    ):
        raise InputError(f"The {term} loss needs real pairs, so unpaired.decoder must be false.")
    if settings.text.vectors is not None and unpaired.captions is not None:
        raise InputError("Precomputed sentence vectors cover the data's captions only. Drop unpaired.captions.")


def _check_cycles(settings: RunSettings) -> None:
    cycles = settings.mutual.cycles
    for name in cycles.keys() - CYCLES:
        raise unknown("cycle in mutual.cycles:", name, CYCLES)
    if any(cycles.values()) and not (settings.mutual.joint and settings.generator.has_likelihood):
        raise InputError("mutual.cycles needs mutual.captioner=joint and a latent generator, such as the default's.")
    if cycles.get("image") and not TEXT_ENCODERS[settings.text.encoder].reads_embeddings:
        raise InputError("The image cycle passes a gradient to word embeddings. Set text.encoder=bilstm or subword.")


def _check_extras(settings: RunSettings) -> None:
    if settings.task == "t2i" and CAPTIONERS[settings.caption.model].needs:
        raise InputError(f"The {settings.caption.model!r} captioner needs a captioning recipe, without a generator.")
    if settings.needs is None:
        return
    what = NEEDS[settings.needs].what
    if settings.mutual.active or settings.unpaired.has_images or settings.unpaired.captions is not None:
        raise InputError(
            f"A system that takes {what} learns from whole examples. Drop the unpaired and mutual settings."
        )
    if settings.text.vectors is not None:
        raise InputError(f"Precomputed sentence vectors cover captions only, and this system takes {what}.")


def check_combination(settings: RunSettings) -> None:
    if settings.text.encoder not in TEXT_ENCODERS:
        raise unknown("text.encoder", settings.text.encoder, TEXT_ENCODERS)
    weighted("encoders.losses", settings.encoders.losses, damsm.TERMS)
    generates = settings.task == "t2i"
    if settings.redescribes and settings.redescriber is None:
        refuse_as_redescriber(settings)
    if settings.redescriber is not None and not settings.redescribes:
        raise InputError("The setting redescriber needs t2i.generator.losses.redescription above 0.")
    check_captioner(settings.caption, settings.scst, settings.trunk)
    _check_backbone(settings)
    _check_language_free(settings)
    _check_mutual(settings)
    _check_cycles(settings)
    _check_discriminative(settings)
    _check_sampling(settings)
    if generates:
        if settings.size & (settings.size - 1):
            raise InputError(f"The setting size must be a power of two, not {settings.size}.")
        check_gan(settings.t2i, settings.size)
    for stage in ("encoders", "caption", "t2i"):
        losses_with_options(stage, settings)
    _check_extras(settings)
    encoder_losses = {} if settings.uses_clip else settings.encoders.losses
    check_text(settings.text, encoder_losses, word_reader(settings.t2i) if generates else None)
