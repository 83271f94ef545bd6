"""The table of metrics: every score that mirrorlab gives, with its heading, direction, unit and group.

To add a metric, write its file in `images/metrics/`, `captions/metrics/` or `lab/evaluation/metrics/`, and give it a
line in `METRICS`.
The commands, their help and the reports read it from here. Importing this loads no torch.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, Flag, IntEnum, auto
from pkgutil import resolve_name
from typing import Any

Names = str | Iterable[str] | None
FROM_EVALUATE = "`mirrorlab evaluate`"
OWN_DAMSM = "the run's own DAMSM"  # as a protocol names that network
OWN = "own"  # the set of the user's caption metrics


class Direction(IntEnum):
    """Which way is better. A score times its direction is greatest for the best system."""

    LOWER = -1
    NEITHER = 0
    HIGHER = 1

    @property
    def arrow(self) -> str:
        return {-1: "↓", 0: "", 1: "↑"}[self]


class Subject(Enum):
    """What a score is about. `mirrorlab report` makes one table of each."""

    CAPTIONS = "Captions"
    IMAGES = "Images"
    OTHER = "Other scores"


@dataclass(frozen=True)
class Group:
    """A section of a run's or an experiment's report. `source` says what gives its scores."""

    title: str
    subject: Subject
    source: str = FROM_EVALUATE


class Input(Flag):
    """What an image metric can read besides the generated images."""

    NOTHING = 0
    STATISTICS = auto()  # the mean and covariance of both sets; .npz files serve as well as images
    REAL = auto()  # the real images themselves
    CAPTIONS = auto()
    BOXES = auto()


class Role(Enum):
    """The kind of network that serves an image metric. The protocol and `--network` choose one for each."""

    NONE = auto()
    FEATURES = auto()  # Inception, DINOv2...
    CLASSIFIER = auto()  # the same, with logits
    MATCHING = auto()  # embeds images and captions in one space: CLIP, DAMSM or a fitted judge
    CLIP = auto()  # a CLIP-like model, for the cosine of an image and its caption
    EMBEDDING = auto()  # the same, for its images' vectors alone
    PERCEPTUAL = auto()  # LPIPS on AlexNet or VGG
    DETECTOR = auto()


@dataclass(frozen=True)
class Metric:
    """It describes the score `key`, and those that add a suffix to it, such as `kid_dinov2` and `swd_64`."""

    key: str
    heading: str
    direction: Direction
    unit: str
    group: Group
    _: KW_ONLY
    aliases: tuple[str, ...] = ()
    part_of: str = ""  # the metric that computes this score among others

    @property
    def label(self) -> str:
        return f"{self.heading} ({self.unit})" if self.unit else self.heading


@dataclass(frozen=True)
class ImageMetric(Metric):
    """`function` is "FILE:NAME" in `images/metrics/`. It takes the `ScoringInputs` and a network, and gives scores."""

    function: str | Callable[..., Any]  # a user's is given itself
    network: Role
    needs: Input = Input.NOTHING
    _: KW_ONLY
    uses: Input = Input.NOTHING  # read where it is given
    default: bool = False

    def load(self) -> Callable[..., Any]:
        named = self.function
        return resolve_name(f"mirrorlab.eval.images.metrics.{named}") if isinstance(named, str) else named

    def reads(self, inputs: Input) -> bool:
        """Any of them."""
        return bool((self.needs | self.uses) & inputs)


@dataclass(frozen=True)
class CaptionMetric(Metric):
    """`function` is "FILE:NAME" in `captions/metrics/`. It takes the `PairedCaptions` and `arguments`, and gives
    `SentenceStatistics`, or several by name.

    `prepare` names a function in the same way. Before anything is scored, it turns the captions and the `Resources`
    into further arguments, or says what is missing.
    """

    function: str | Callable[..., Any]  # a user's is given itself
    sets: tuple[str, ...] = ()  # the names that stand for several metrics, such as "coco"
    _: KW_ONLY
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    prepare: str = ""
    resources: tuple[str, ...] = ()  # the fields of `Resources` that it reads
    needs_references: bool = True
    english_only: bool = False

    def load(self, function: str = "") -> Callable[..., Any]:
        named = function or self.function
        return resolve_name(f"mirrorlab.eval.captions.metrics.{named}") if isinstance(named, str) else named


@dataclass(frozen=True)
class RunMetric(Metric):
    """`function` is "FILE:NAME" in `lab/evaluation/metrics/`. It takes a run's `Samples`, and gives scores.

    `unless` names a function in the same way, which says why a pipeline and its data cannot give them.
    """

    function: str
    parts: tuple[str, ...]  # of the run, which it scores
    _: KW_ONLY
    unless: str = ""
    in_published_protocols: bool = True  # otherwise those give it only when it is named


ORACLE = Group("Faithfulness, by the oracle (%)", Subject.IMAGES)
CAPTION_ORACLE = Group(ORACLE.title, Subject.CAPTIONS)
IMAGES = Group("Images", Subject.IMAGES)
SIMILARITY = Group("Similarity of image and caption", Subject.OTHER, "`mirrorlab score captions --images`")
CYCLE = Group("Re-description of generated images", Subject.IMAGES)
CHEATING = Group("Re-description and the cheating gap", Subject.IMAGES, "`mirrorlab probe`")
DRIFT = Group("Round trips", Subject.OTHER, "`mirrorlab probe`")
PROBES = Group("Word swaps, best of several, interpolation", Subject.OTHER, "`mirrorlab probe`")
CAPTIONS = Group("Captions", Subject.CAPTIONS)
RETRIEVAL = Group("Retrieval by the shared encoders", Subject.OTHER)
RATINGS = Group("People's ratings", Subject.IMAGES, "the rating pages of `mirrorlab serve`")
OTHER = Group("Other scores", Subject.OTHER)
GROUPS = (
    ORACLE,
    CAPTION_ORACLE,
    IMAGES,
    SIMILARITY,
    CYCLE,
    CHEATING,
    DRIFT,
    PROBES,
    CAPTIONS,
    RETRIEVAL,
    RATINGS,
    OTHER,
)

LOWER = Direction.LOWER
NEITHER = Direction.NEITHER
HIGHER = Direction.HIGHER

# fmt: off
METRICS: list[Metric] = [
    # Images
    ImageMetric("fid", "FID", LOWER, "", IMAGES, "fid:compute", Role.FEATURES, Input.STATISTICS,
                default=True, aliases=("fd",)),
    ImageMetric("is", "IS", HIGHER, "", IMAGES, "inception_score:compute", Role.CLASSIFIER,
                uses=Input.REAL, default=True, aliases=("isc",)),
    ImageMetric("kid", "KID", LOWER, "", IMAGES, "kid:compute", Role.FEATURES, Input.REAL, default=True),
    ImageMetric("precision_recall", "Precision and recall", HIGHER, "0 to 1", IMAGES, "precision_recall:compute",
                Role.FEATURES, Input.REAL, default=True, aliases=("prc",)),
    Metric("precision", "Precision", HIGHER, "0 to 1", IMAGES, part_of="precision_recall"),
    Metric("recall", "Recall", HIGHER, "0 to 1", IMAGES, part_of="precision_recall"),
    ImageMetric("density_coverage", "Density and coverage", HIGHER, "", IMAGES, "density_coverage:compute",
                Role.FEATURES, Input.REAL, default=True),
    Metric("density", "Density", HIGHER, "", IMAGES, part_of="density_coverage"),
    Metric("coverage", "Coverage", HIGHER, "0 to 1", IMAGES, part_of="density_coverage"),
    ImageMetric("cmmd", "CMMD", LOWER, "× 1,000", IMAGES, "cmmd:compute", Role.EMBEDDING, Input.REAL),
    ImageMetric("swd", "SWD", LOWER, "× 1,000", IMAGES, "swd:compute", Role.NONE, Input.REAL),
    ImageMetric("colour_diversity", "Colour diversity", NEITHER, "0 to 1", IMAGES, "colour_diversity:compute",
                Role.NONE, uses=Input.REAL),
    ImageMetric("lpips", "LPIPS diversity", NEITHER, "", IMAGES, "lpips:compute", Role.PERCEPTUAL,
                uses=Input.CAPTIONS, aliases=("lpips_diversity",)),
    ImageMetric("gan_train", "GAN-train", HIGHER, "%", IMAGES, "gan_train:compute", Role.FEATURES, Input.REAL),
    Metric("gan_test", "GAN-test", HIGHER, "%", IMAGES, part_of="gan_train"),
    Metric("gan_base", "GAN-base", NEITHER, "%", IMAGES, part_of="gan_train"),
    ImageMetric("scene_fid", "SceneFID", LOWER, "", IMAGES, "scene_fid:compute", Role.FEATURES,
                Input.REAL | Input.BOXES, uses=Input.CAPTIONS, aliases=("scene_fd", "scenefid")),
    ImageMetric("r_precision", "R-precision", HIGHER, "%", IMAGES, "r_precision:compute", Role.MATCHING,
                Input.CAPTIONS, uses=Input.REAL, default=True),
    ImageMetric("vs_similarity", "VS similarity", HIGHER, "cosine", IMAGES, "vs_similarity:compute", Role.MATCHING,
                Input.CAPTIONS, uses=Input.REAL, default=True, aliases=("vs",)),
    ImageMetric("clip_score", "CLIPScore", HIGHER, "", SIMILARITY, "clip_score:compute", Role.CLIP,
                Input.CAPTIONS, uses=Input.REAL, default=True, aliases=("clipscore",)),
    Metric("ref_clip_score", "RefCLIPScore", HIGHER, "", SIMILARITY, aliases=("refclipscore",)),
    ImageMetric("soa", "SOA", HIGHER, "%", IMAGES, "soa:compute", Role.DETECTOR, uses=Input.CAPTIONS | Input.REAL),
    Metric("soa_c", "SOA-C", HIGHER, "%", IMAGES, part_of="soa"),
    Metric("soa_i", "SOA-I", HIGHER, "%", IMAGES, part_of="soa"),

    # Captions, on the COCO toolkit's scale
    *(CaptionMetric(f"bleu_{n}", f"BLEU-{n}", HIGHER, "0 to 1", CAPTIONS, "bleu:bleu", ("coco", "bleu"),
                    arguments={"n": n}) for n in (1, 2, 3, 4)),
    CaptionMetric("meteor", "METEOR", HIGHER, "0 to 1", CAPTIONS, "meteor.metric:compute", ("coco",),
                  prepare="meteor.metric:prepare", resources=("meteor_data",)),
    *(CaptionMetric(f"rouge_{n}", f"ROUGE-{n}", HIGHER, "0 to 1", CAPTIONS, "rouge:rouge_n", ("rouge",),
                    arguments={"n": n}) for n in (1, 2, 3, 4)),
    CaptionMetric("rouge_l", "ROUGE-L", HIGHER, "0 to 1", CAPTIONS, "rouge:rouge_l", ("coco", "rouge")),
    CaptionMetric("rouge_w", "ROUGE-W", HIGHER, "0 to 1", CAPTIONS, "rouge:rouge_w", ("rouge",)),
    CaptionMetric("rouge_s", "ROUGE-S", HIGHER, "0 to 1", CAPTIONS, "rouge:rouge_s", ("rouge",)),
    CaptionMetric("cider", "CIDEr", HIGHER, "", CAPTIONS, "cider:compute", ("coco",),
                  arguments={"defended": False}, prepare="cider:prepare", resources=("frequencies",)),
    CaptionMetric("cider_d", "CIDEr-D", HIGHER, "", CAPTIONS, "cider:compute", ("coco",),
                  arguments={"defended": True}, prepare="cider:prepare", resources=("frequencies",)),
    CaptionMetric("vocabulary", "Vocabulary used", NEITHER, "words", CAPTIONS, "diversity:vocabulary", ("diversity",),
                  needs_references=False),
    CaptionMetric("distinct", "Distinct captions", NEITHER, "0 to 1", CAPTIONS, "diversity:distinct", ("diversity",),
                  needs_references=False),
    CaptionMetric("length", "Caption length", NEITHER, "words", CAPTIONS, "diversity:length", ("diversity",),
                  needs_references=False),
    CaptionMetric("dangling", "Bad endings", LOWER, "0 to 1", CAPTIONS, "diversity:dangling", ("diversity",),
                  needs_references=False, english_only=True),
    CaptionMetric("novel", "Novel captions", NEITHER, "0 to 1", CAPTIONS, "diversity:novel", ("diversity",),
                  prepare="diversity:prepare_novel", resources=("training",), needs_references=False),
    CaptionMetric("scene_graph", "Scene-graph F1", HIGHER, "0 to 1", CAPTIONS, "scene_graph:compute",
                  prepare="scene_graph:prepare", resources=("meteor_data",), english_only=True),
    CaptionMetric("spice", "SPICE", HIGHER, "0 to 1", CAPTIONS, "spice:spice",
                  prepare="spice:prepare", resources=("spice_jar",), english_only=True),

    # Scores that need a run
    RunMetric("perplexity", "Perplexity", LOWER, "", CAPTIONS,
              "captions:perplexity", ("captioner",), unless="captions:no_perplexity"),
    RunMetric("dense_map", "Dense captioning mAP", HIGHER, "", CAPTIONS,
              "captions:regions", ("captioner",), unless="captions:no_regions"),
    RunMetric("retrieval", "Retrieval", HIGHER, "%", RETRIEVAL,
              "retrieval:compute", ("damsm",), in_published_protocols=False),
    *(Metric(f"{query}_to_{found}_recall_{k}", f"{query.capitalize()} to {found}, R@{k}", HIGHER, "%", RETRIEVAL,
             part_of="retrieval") for query, found in (("image", "text"), ("text", "image")) for k in (1, 5, 10)),
    RunMetric("self_retrieval", "Self-retrieval", HIGHER, "%", CAPTIONS,
              "self_retrieval:compute", ("captioner",), unless="self_retrieval:why_not", in_published_protocols=False),
    *(Metric(f"self_retrieval_{k}", f"Self-retrieval, R@{k}", HIGHER, "%", CAPTIONS, part_of="self_retrieval")
      for k in (1, 5, 10)),
    RunMetric("variety", "Variety", HIGHER, "share of real", IMAGES,
              "variety:variety", ("generator",), unless="variety:why_not", in_published_protocols=False),
    RunMetric("copies", "Copies of training images", LOWER, "%", IMAGES,
              "variety:copies", ("generator",), unless="variety:why_not", in_published_protocols=False),
    Metric("training_distance", "Distance to the nearest training image", NEITHER, "", IMAGES, part_of="copies"),
    RunMetric("vqa_accuracy", "VQA accuracy", HIGHER, "%", IMAGES,
              "vqa:compute", ("generator",), unless="vqa:why_not", in_published_protocols=False),
    RunMetric("oracle", "Images that fit their caption", HIGHER, "%", ORACLE,
              "oracle:of_images", ("generator",), unless="oracle:why_not"),
    RunMetric("oracle_caption", "Captions that fit their scene", HIGHER, "%", CAPTION_ORACLE,
              "oracle:of_captions", ("captioner",), unless="oracle:why_not", part_of="oracle"),
    Metric("oracle_given", "Outputs that follow the extra input", HIGHER, "%", ORACLE, part_of="oracle"),
    Metric("oracle_given_shuffled", "The same with shuffled inputs", NEITHER, "%", ORACLE, part_of="oracle"),
    RunMetric("cycle", "Re-description", HIGHER, "", CYCLE,
              "cycle:compute", ("generator", "redescriber"), unless="cycle:why_not"),
    Metric("cycle_bleu_4", "Re-description BLEU-4", HIGHER, "0 to 1", CYCLE, part_of="cycle"),
    Metric("cycle_cider_d", "Re-description CIDEr-D", HIGHER, "", CYCLE, part_of="cycle"),
    Metric("redescription", "Re-description loss", LOWER, "nats per token", CHEATING),
    Metric("cheating_gap", "Cheating gap", LOWER, "nats per token", CHEATING),
    Metric("from_text_words", "Words kept, from a text", HIGHER, "F1", DRIFT),
    Metric("from_text_picture", "Image kept, from a text", HIGHER, "cosine", DRIFT),
    Metric("from_text_objects", "Objects kept, from a text", HIGHER, "%", DRIFT),
    Metric("from_picture_words", "Words kept, from an image", HIGHER, "F1", DRIFT),
    Metric("from_picture_picture", "Image kept, from an image", HIGHER, "cosine", DRIFT),
    Metric("from_picture_objects", "Objects kept, from an image", HIGHER, "%", DRIFT),
    Metric("swap_success", "Word swaps followed", HIGHER, "%", PROBES),
    Metric("swap_rest_by_word", "Change of the rest with a new word", LOWER, "%", PROBES),
    Metric("swap_rest_by_noise", "Change of the rest with new noise", NEITHER, "%", PROBES),
    Metric("best_of_gain", "Gain of the best of several", HIGHER, "nats per token", PROBES),
    Metric("best_of_gain_objects", "Gain of the best of several, by the oracle", HIGHER, "% points", PROBES),
    Metric("interpolation_jump", "Longest step of an interpolation", LOWER, "%", PROBES),
    Metric("human_match", "Preferred as a match for the text", HIGHER, "%", RATINGS),
    Metric("human_hype_infinity", "HYPE∞", HIGHER, "%", RATINGS),
    Metric("human_hype_generated_error", "Generated images taken for real", HIGHER, "%", RATINGS),
    Metric("human_hype_real_error", "Real images taken for generated", HIGHER, "%", RATINGS),
]
# fmt: on

_GUESSES = {
    "fid|fd|kid|swd|cmmd": (LOWER, IMAGES),
    "perplexity": (LOWER, CAPTIONS),
    "clip_score|clipscore": (HIGHER, SIMILARITY),
    "is|precision|recall|soa|vs|hype": (HIGHER, IMAGES),
    "bleu|meteor|rouge|cider|spice": (HIGHER, CAPTIONS),
    "lpips": (NEITHER, IMAGES),
    "caption": (NEITHER, CAPTIONS),
}
"""For the scores of other tools, such as "clean-FID" or "val/CIDEr": by a word in the name."""


def listed(names: Names) -> list[str]:
    """Names from a list, or from text with commas; in lower case and without repeats."""
    parts = [names] if isinstance(names, str) else list(names or ())
    return list(dict.fromkeys(name.strip().lower() for part in parts for name in part.split(",") if name.strip()))


def by_name() -> dict[str, Metric]:
    """By keys and aliases."""
    return {name: metric for metric in METRICS for name in (metric.key, *metric.aliases)}


def image_metrics() -> list[ImageMetric]:
    return [metric for metric in METRICS if isinstance(metric, ImageMetric)]


def caption_metrics() -> list[CaptionMetric]:
    return [metric for metric in METRICS if isinstance(metric, CaptionMetric)]


def run_metrics() -> list[RunMetric]:
    return [metric for metric in METRICS if isinstance(metric, RunMetric)]


def caption_sets() -> dict[str, list[CaptionMetric]]:
    names = dict.fromkeys(name for metric in caption_metrics() for name in metric.sets)
    sets = {name: [metric for metric in caption_metrics() if name in metric.sets] for name in names}
    return sets | {"all": caption_metrics()}


def own_caption_metrics() -> list[str]:
    return [metric.key for metric in caption_sets().get(OWN, ())]


def find(score: str) -> Metric | None:
    """The line with the longest name that the score's name begins with."""
    known = by_name()
    names = [name for name in known if re.match(rf"{re.escape(name)}($|[_/#])", score)]
    return known[max(names, key=len)] if names else None


def computed_by(score: str) -> Metric | None:
    """The metric to ask for, to get this score."""
    metric = find(score)
    return by_name()[metric.part_of] if metric and metric.part_of else metric


def describe(score: str) -> Metric:
    """A score's line of the table, or a guess for one that another tool saved."""
    if metric := find(score):
        return metric
    for words, (direction, group) in _GUESSES.items():
        if re.search(f"(^|[^a-z])({words})($|[^a-z])", score.lower()):
            return Metric(score, score, direction, "", group)
    return Metric(score, score, NEITHER, "", OTHER)


def grouped(scores: Iterable[str]) -> dict[str, list[str]]:
    """The names of scores under their groups' titles."""
    sections: dict[str, list[str]] = {group.title: [] for group in GROUPS}
    for score in scores:
        sections.setdefault(describe(score).group.title, []).append(score)
    return {title: names for title, names in sections.items() if names}
