"""All settings of a run. `checks.py` refuses impossible combinations."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal, get_args, get_type_hints

from pydantic import BaseModel, Field, ValidationError

from mirrorlab.caption.captioner import Decoding
from mirrorlab.caption.checks import reads_text_encoder, why_not_redescriber
from mirrorlab.caption.models import CAPTIONERS, CaptionSettings
from mirrorlab.caption.settings import DiscriminativeSettings, GentleOptimiser, SelfCriticalSettings
from mirrorlab.common import counts
from mirrorlab.common.errors import InputError, unknown_setting
from mirrorlab.corpus.framing import Framing
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.runs.plugins import own_losses
from mirrorlab.shared_encoders import damsm
from mirrorlab.shared_encoders.image import BackboneSettings
from mirrorlab.shared_encoders.image.clip import CLIP
from mirrorlab.shared_encoders.text import TextSettings
from mirrorlab.t2i.base.generator import Generator, generator_class
from mirrorlab.t2i.models import GanTable
from mirrorlab.training.options import with_options
from mirrorlab.training.settings import (
    Batch,
    Count,
    Depth,
    Factor,
    Fraction,
    Limit,
    NameOrNone,
    PositiveCount,
    PositiveFactor,
    Settings,
    Weights,
)

PRE_STAGES = ("prior", "layout", "sketch")
"""The stages that a generator may ask for before its own. Their settings are tables in `t2i`."""
ADVERSARIAL_STAGES = ("sketch", "t2i")
"""The stages that train a generator against a discriminator."""
_GAN_STAGES = {*PRE_STAGES, "t2i", "statistics"}
GAN_PARTS = frozenset(
    {*_GAN_STAGES, "generator", "discriminator", "joint_captioner"}
    | {"planner", "layout_gan", "sketcher", "sketch_discriminator"}
)
"""The stages, networks and batches that follow `gan_seed`."""

MOST_CAPTIONER_GUIDANCE = 10
Seed = Annotated[int, Limit(2**64)]


class ReportSettings(Settings):
    write: bool = True
    """Whether the run is scored and reported."""
    samples: Annotated[int, Field(ge=8), Limit(10**9)] = 1000
    """The most test images to score; a short budget lowers it."""
    judges: Literal["pretrained", "small"] = "pretrained"
    """The report's judges. `small` fits one that needs no download."""
    judge_pairs: Annotated[int, Field(ge=10), Limit(10**6)] | None = None
    """The training images on which the DINOv2 judge is fitted; by default as many as are scored. More make it tell
    captions apart better, and change its scores."""


class UnpairedSettings(Settings):
    kept: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of training images that keep their captions, chosen by `seed`."""
    pictures: str | None = None
    """A folder of further images. Unreadable ones and copies of the data's are left out, with a warning."""
    captions: str | None = None
    """A file of further captions, one a line. Only those that enter pseudo-pairs add words to the vocabulary."""
    drop_copies: bool = True
    """Leave resized or recompressed copies of held-out images out of `unpaired.pictures` and `caption.labelled`."""
    decoder: bool = True
    """A latent generator's decoder, which reads no captions, learns from the uncaptioned images too."""
    prior: Fraction = 0.0
    """The share of uncaptioned images in the prior's batch. Each gets a training caption that DAMSM finds near it."""
    matches: Depth = 0
    """Where there are both uncaptioned images and unpaired captions, each such image is matched with this many
    captions, and every stage learns from those pseudo-pairs."""

    @property
    def has_images(self) -> bool:
        return self.kept < 1 or self.pictures is not None

    @property
    def has_captions(self) -> bool:
        return self.kept < 1 or self.captions is not None


class SamplingSettings(Settings):
    """How images are generated. Training does not read these."""

    max_words: Annotated[int, Field(ge=0, le=2048)] = 0
    """A prompt is read to this length, where that is more than `text.max_words`."""
    best_of: Annotated[int, Field(ge=1, le=counts.BEST_OF)] = 1
    """Generate each image this many times, and keep the one that the captioner finds most apt. Reports and the
    playground do so too."""
    captioner_guidance: Annotated[float, Field(ge=0, le=MOST_CAPTIONER_GUIDANCE)] = 0.0
    """How far a latent generator's code follows the captioner's gradient during sampling."""
    captioner: NameOrNone = None
    """Another run, or `everyday`, whose captioner serves `best_of` and `captioner_guidance`."""

    @property
    def reads_captions(self) -> bool:
        return self.best_of > 1 or self.captioner_guidance > 0


class JointOptimiser(GentleOptimiser):
    rate: PositiveFactor = 5e-4


class MutualSettings(Settings):
    """What generator and captioner learn from each other in the GAN's stage."""

    pictures: Fraction = 0.0
    """The share of a GAN batch that is uncaptioned images, which the captioner labels at every step."""
    temperature: Factor = 0.7
    """The temperature at which the captioner labels uncaptioned images. 0 takes the likeliest words."""
    captioner: Literal["frozen", "joint"] = "frozen"
    """With `joint`, the captioner continues training beside the GAN, and that captioner is the one served."""
    generated: Factor = 1.0
    """A joint captioner's weight on the step's generated images; real pairs have 1."""
    captions: Factor = 0.0
    """A joint captioner's weight on unpaired captions, each with an image that is generated for it."""
    cycles: Weights = {"image": 0.0, "text": 0.0}  # noqa: RUF012
    """The weights of the `image` cycle (image → text → image) and the `text` cycle (text → image → text), whose
    gradients reach both a joint captioner and a latent generator's prior."""
    after: Count = 0
    """Steps before a joint captioner learns from generated images. An untrained generator's images teach it to
    guess."""
    batch: Batch = 16
    """The batch size of a joint captioner."""
    optimiser: JointOptimiser = JointOptimiser()

    @property
    def joint(self) -> bool:
        return self.captioner == "joint"

    @property
    def active(self) -> bool:
        return self.joint or self.pictures > 0


class RunSettings(Settings):
    task: Literal["t2i", "caption"] = "t2i"
    """A `caption` run has no generator."""
    seed: Seed = 0
    """The seed of the weights, batches and noise. `--seed` sets it."""
    gan_seed: Seed | None = None
    """Takes the place of `seed` for the GAN's weights, batches and noise."""
    size: Annotated[int, Field(ge=16, le=1024)] = 256
    """The side of the images; for a GAN, a power of two."""
    minutes: Annotated[float, Field(gt=0), Limit(10**6)] | None = None
    """The wall time of the whole job. `--minutes` sets it."""
    steps: PositiveCount | None = None
    """The steps of each stage, in place of `minutes`. `--steps` sets it."""
    scenes: Annotated[int, Field(ge=16), Limit(10**6)] = 10_000
    """The number of training scenes, when no data is given."""
    winograd: bool = True
    """Train with Winograd's convolution, where the CPU and gcc allow it. It is faster, and rounds differently."""
    tensorboard: bool = False
    """Also write the curves and sample sheets to `RUN/tensorboard`."""
    wandb: str | None = None
    """Send the curves and sample sheets to this project of Weights & Biases."""
    snapshots: Count = 4
    """How many of the generator's validated states are kept: the best one, and the latest."""
    data: ReadOptions = ReadOptions()
    text: TextSettings = TextSettings()
    trunk: BackboneSettings = BackboneSettings()
    encoders: damsm.EncoderSettings = damsm.EncoderSettings()
    caption: CaptionSettings = CaptionSettings()
    scst: SelfCriticalSettings = SelfCriticalSettings()
    discriminative: DiscriminativeSettings = DiscriminativeSettings()
    t2i: GanTable = GanTable()
    sampling: SamplingSettings = SamplingSettings()
    starter: NameOrNone = None
    """A run whose decoder and discriminator a latent generator starts from, unless `--start-from` gives it those.
    With "none", they learn from nothing."""
    redescriber: str | None = None
    """A run whose captioner re-describes in place of this run's."""
    unpaired: UnpairedSettings = UnpairedSettings()
    mutual: MutualSettings = MutualSettings()
    report: ReportSettings = ReportSettings()

    def seed_for(self, part: str) -> int:
        return self.gan_seed if self.gan_seed is not None and part in GAN_PARTS else self.seed

    @property
    def generator(self) -> type[Generator]:
        """The generator's class. For a captioning run it is the base class, which declares nothing."""
        return generator_class(self.t2i.generator) if self.task == "t2i" else Generator

    @property
    def is_adversarial(self) -> bool:
        return self.generator.is_adversarial(self.t2i.generator)

    @property
    def uses_clip(self) -> bool:
        """Whether a CLIP-like model's two towers are the shared encoders, which then have nothing to learn."""
        return self.text.encoder == self.trunk.kind == CLIP

    @property
    def language_free(self) -> bool:
        """Whether its generator learns without captions. Such a run has no captioner."""
        return not self.generator.learns_from_captions(self.t2i.generator)

    @property
    def needs(self) -> str | None:
        """What the generator, or else the captioner, takes beside a caption or an image; of `corpus.extras.NEEDS`."""
        if self.task == "caption":
            return CAPTIONERS[self.caption.model].needs
        return self.generator.needs

    @property
    def prompt_words(self) -> int:
        return max(self.text.max_words, self.sampling.max_words)

    @property
    def caption_framing(self) -> Framing:
        """Boxes are shares of the central square, so a captioner that reads or writes boxes always sees that."""
        return "centre" if CAPTIONERS[self.caption.model].always_centre else self.caption.framing

    @property
    def framing(self) -> Framing:
        """Of the images that the run's data is decoded to. Only a captioner ever sees them squashed."""
        return self.caption_framing if self.task == "caption" and not needs_encoders(self) else "centre"

    @property
    def has_pseudo_pairs(self) -> bool:
        return self.unpaired.matches > 0 and not why_no_pseudo_pairs(self)

    @property
    def _has_uncaptioned(self) -> bool:
        """Whether some images stay without captions, and the generator can learn from such."""
        return self.generator.learns_from_uncaptioned and self.unpaired.has_images and not self.has_pseudo_pairs

    @property
    def decodes_unpaired(self) -> bool:
        """Whether there are uncaptioned images, and a latent generator's decoder learns from them."""
        return self._has_uncaptioned and self.unpaired.decoder

    @property
    def labels_for_prior(self) -> bool:
        """Whether its prior does, under retrieved captions."""
        return self._has_uncaptioned and self.unpaired.prior > 0

    @property
    def discriminates(self) -> bool:
        """Whether it has a discriminative stage."""
        return self.discriminative.enabled and not why_not_discriminative(self)

    @property
    def gan_reads_captioner(self) -> bool:
        return self.mutual.active or (self.redescribes and self.redescriber is None)

    @property
    def gan_follows_discriminative(self) -> bool:
        return self.discriminates and (self.discriminative.redescribes or self.mutual.joint)

    @property
    def redescribes(self) -> bool:
        return self.task == "t2i" and any(map(self.t2i.uses, ("redescription", "redescription_contrast")))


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
            raise unknown_setting(name, _names(RunSettings)) from None
        if error["type"] == "less_than_equal":
            most = error["ctx"]["le"]
            raise InputError(f"The setting {name} cannot be {error['input']!r}: its limit is {most:,}.") from None
        raise InputError(f"The setting {name} cannot be {error['input']!r}: {error['msg'].lower()}.") from None


@cache
def limits(model: type[BaseModel] = RunSettings, prefix: str = "") -> dict[str, float]:
    """Each `Limit`, by the dotted name of its setting or table."""
    found: dict[str, float] = {}
    for name, annotation in get_type_hints(model, include_extras=True).items():
        if name in model.model_fields and isinstance(default := model.model_fields[name].default, BaseModel):
            found |= limits(type(default), f"{prefix}{name}.")
        elif limit := _limit_in(annotation):
            found[prefix + name] = limit.most
    return found


def _limit_in(annotation: Any) -> Limit | None:
    if isinstance(annotation, Limit):
        return annotation
    return next(filter(None, map(_limit_in, get_args(annotation))), None)


def check_limits(settings: RunSettings, stored: RunSettings | None = None) -> None:
    """Of the values that differ from the `stored` ones."""
    known = limits()
    before = flattened(stored.model_dump()) if stored else {}
    for name, value in flattened(settings.model_dump()).items():
        most = known.get(name) or known.get(name.rpartition(".")[0])
        if most is None or value is None or value == before.get(name):
            continue
        if max(map(abs, value if isinstance(value, tuple) else (value,))) > most:
            raise InputError(f"The setting {name} cannot be {value!r}: its limit is {most:,}.")


def loss_tables(stage: str, settings: RunSettings) -> dict[str, tuple[str, Any]]:
    """For each network that the stage trains by named losses: where its settings stand, and those settings."""
    if stage in ADVERSARIAL_STAGES:
        return {name: (f"t2i.{name}", getattr(settings.t2i, name)) for name in ("generator", "discriminator")}
    network = {"encoders": "encoders", "caption": "captioner"}.get(stage)
    return {network: (stage, getattr(settings, stage))} if network else {}


def losses_with_options(stage: str, settings: RunSettings) -> dict[tuple[str, str], partial[Any]]:
    """The user's losses in that stage, by network and name."""
    return {
        (network, name): with_options(loss, name, table.options, where)
        for network, (where, table) in loss_tables(stage, settings).items()
        for name, loss in own_losses(network, table.losses)
    }


def decoding_of(settings: RunSettings) -> Decoding:
    return Decoding(settings.caption.beam, settings.text.max_words, settings.caption.length_penalty)


def needs_encoders(settings: RunSettings) -> bool:
    """Whether the captioner builds on the encoders stage, or stands alone with its backbone."""
    return reads_text_encoder(settings.caption) or not (settings.trunk.fixed or settings.trunk.tune)


def why_not_discriminative(settings: RunSettings) -> str | None:
    model = CAPTIONERS[settings.caption.model]
    if not model.autoregressive or model.needs or model.needs_whole_grid or model.own_losses:
        return f"the {settings.caption.model!r} captioner does not learn from an image and its words alone"
    if settings.task == "caption" and not needs_encoders(settings):
        return "this run has no shared encoders; caption.embedding=shared gives it those"
    if settings.discriminative.writes and settings.text.vectors is not None:
        return "precomputed vectors cover only the data's captions, so discriminative.losses can hold only `weighted`"
    return None


def why_no_pseudo_pairs(settings: RunSettings) -> str | None:
    unpaired = settings.unpaired
    if not (unpaired.has_images and unpaired.has_captions):
        return "that needs both uncaptioned images and unpaired captions"
    if not unpaired.decoder:
        return "unpaired.decoder is false, and the decoder would learn from pseudo-pairs too"
    if settings.mutual.pictures or settings.mutual.captions or settings.discriminative.unpaired:
        return "the captioner or the generator labels the unpaired data in this run"
    if not (settings.trunk.fixed and settings.trunk.backbone.gives_grid) or settings.text.vectors is not None:
        return "matching needs a frozen, pretrained backbone and captions that are read as words"
    return None


def refuse_as_redescriber(settings: RunSettings) -> None:
    if reason := why_not_redescriber(settings.caption, settings.trunk):
        raise InputError(f"The {settings.caption.model!r} captioner cannot re-describe for a generator: {reason}.")


def learns_from_uncaptioned(settings: RunSettings) -> bool:
    by_captioner = settings.discriminates and settings.discriminative.unpaired
    by_generator = settings.mutual.pictures or settings.decodes_unpaired or settings.labels_for_prior
    by_both = settings.has_pseudo_pairs or (settings.mutual.cycles.get("image") and settings.unpaired.has_images)
    return bool(by_captioner or by_generator or by_both)


def learns_from_unpaired_captions(settings: RunSettings) -> bool:
    by_cycle = settings.mutual.cycles.get("text") and settings.unpaired.has_captions
    return bool(settings.mutual.captions or settings.has_pseudo_pairs or by_cycle)
